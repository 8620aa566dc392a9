#include "paddle/io/checkpoint/folder.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "paddle/base/local_path.h"
#include "paddle/io/draft.h"

namespace sparsefluid::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "checkpoint-";
constexpr std::string_view kDraftSuffix = ".unfinished";
constexpr size_t kLeastDigits = 6;

std::string NameOf(int64_t number) { return Str(kPrefix, ZeroPadded(number, kLeastDigits)); }

}  // namespace

std::optional<int64_t> NumberOf(std::string_view name) {
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int64_t number = -1;
  std::from_chars(name.begin() + kPrefix.size(), name.end(), number);
  const bool has_successor = 0 <= number && number < INT64_MAX;
  return has_successor && name == NameOf(number) ? std::optional(number) : std::nullopt;
}

Folder::Folder(fs::path path) : path_(std::move(path)) { RequireLocalPath(path_.native()); }

std::unique_ptr<FileLock> Folder::LockToRead() const {
  return std::make_unique<FileLock>(path_ / kReadersLock, FileLock::Shared());
}

std::unique_ptr<FileLock> Folder::LockToWrite() const {
  CreateFolder(path_);
  return std::make_unique<FileLock>(path_ / kReadersLock, FileLock::Afterwards::kKeepFile);
}

fs::path Folder::PathOf(int64_t number) const { return path_ / NameOf(number); }

fs::path Folder::DraftOf(int64_t number) const { return path_ / Str(NameOf(number), kDraftSuffix); }

std::vector<int64_t> Folder::Numbers() const {
  std::vector<int64_t> numbers;
  if (TypeOf(path_) != fs::file_type::directory) return numbers;
  for (const std::string& name : NamesInFolder(path_)) {
    if (const std::optional<int64_t> number = NumberOf(name)) numbers.push_back(*number);
  }
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

int64_t Folder::Newest() const {
  const std::vector<int64_t> numbers = Numbers();
  return numbers.empty() ? 0 : numbers.back();
}

const Checkpoint& Folder::Read(int64_t number) {
  const auto found = read_.find(number);
  return (found != read_.end() ? found : read_.try_emplace(number, PathOf(number)).first)->second;
}

std::optional<int64_t> Folder::ParentOf(int64_t number) {
  const std::optional<Parent>& parent = Read(number).manifest().parent;
  if (!parent) return std::nullopt;
  const auto gap = [&](std::string_view before, std::string_view after) {
    return Damaged(Str("the chain has a gap: ", NameOf(number), " adds to ", before,
                       PathOf(parent->number).string(), after));
  };
  // Inspecting a folder follows each link once for each checkpoint after it.
  if (!read_.contains(parent->number) && TypeOf(PathOf(parent->number)) == fs::file_type::not_found)
    throw gap("", ", which is missing");
  if (parent->number >= number || Read(parent->number).checksum() != parent->checksum)
    throw gap("another ", " than is there now");
  return parent->number;
}

Chain Folder::ChainOf(int64_t number) {
  Chain chain;
  for (std::optional link = number; link; link = ParentOf(*link)) chain.push_back(&Read(*link));
  std::reverse(chain.begin(), chain.end());
  return chain;
}

void Folder::RemoveDrafts() const {
  for (const std::string& name : NamesInFolder(path_)) {
    if (name.starts_with(kPrefix) && name.ends_with(kDraftSuffix)) RemoveTree(path_ / name);
  }
}

void Folder::KeepNewest(int64_t count) {
  std::vector<int64_t> numbers = Numbers();
  std::reverse(numbers.begin(), numbers.end());  // A child goes first, so no gap ever opens.
  std::set<int64_t> needed(numbers.begin(), numbers.begin() + std::min(count, std::ssize(numbers)));
  for (const int64_t number : numbers) try {
      const std::optional<Parent>& parent = Read(number).manifest().parent;
      if (!needed.contains(number)) {
        Rename(PathOf(number), DraftOf(number));
        RemoveTree(DraftOf(number));
      } else if (parent) {
        needed.insert(parent->number);
      }
    } catch (const Damaged&) {
      if (needed.contains(number)) needed.insert(number - 1);
    }
}

void Folder::LinkNewestOf(const Folder& source) const {
  const fs::path from = source.PathOf(source.Newest()), to = path_ / from.filename();
  Require(TypeOf(from) == fs::file_type::directory, "there is no checkpoint in ",
          source.path_.string());
  const auto lock = LockToWrite();  // Its file goes with the draft, for the readers.
  CreateFolder(to);
  for (const std::string& name : NamesInFolder(from)) {
    std::error_code problem;
    fs::create_hard_link(from / name, to / name, problem);
    if (problem)
      fs::copy_file(from / name, to / name, problem);  // Some file systems have no links.
    Require(!problem, "cannot write ", (to / name).string(), ": ", problem.message());
  }
}

void Folder::RenumberAbove(const Folder& published) const {
  for (const int64_t number : Numbers()) {
    const auto lock = LockToWrite();
    Rename(PathOf(number), PathOf(std::max(number, published.Newest() + 1)));
  }
}

}  // namespace sparsefluid::checkpoint
