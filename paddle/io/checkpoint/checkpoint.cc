#include "paddle/io/checkpoint/checkpoint.h"

#include "paddle/io/checkpoint/safetensors.h"
#include "paddle/io/input.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::checkpoint {
namespace {

std::string TextOf(const std::filesystem::path& path) {
  Input input = Input::OfFile(File::Open(path));
  return input.ReadString(input.remaining());
}

int64_t VerifyPiece(const SafetensorsFile& file, const TableHead& head) {
  TablePiece piece = TablePiece::Of(head, file.arrays());
  if (piece.kind == PieceKind::kBuckets) {
    const std::string numbers(LeadingArray(piece.kind));
    piece.arrays[numbers] = file.ReadRows(numbers, 0, piece.rows());
    piece.RequireKnownBuckets(head);
  }
  return piece.kind == PieceKind::kRows ? piece.rows() : 0;
}

void VerifyParts(const SafetensorsFile& file, const Manifest& manifest) {
  for (const auto& [name, array] : file.arrays()) {
    const size_t slash = name.find('/');
    const auto variable = manifest.variables.find(name.substr(slash + 1));
    const std::string part = name.substr(0, slash);
    Require(variable != manifest.variables.end() && variable->second.parts.contains(part),
            "it is damaged: its ", name, " is of no variable");
    Require(array.dtype == variable->second.parts.at(part).dtype, "its ", name,
            " is of the wrong type");
  }
}

}  // namespace

Damaged::~Damaged() = default;

Checkpoint::Checkpoint(std::filesystem::path path) : path_(std::move(path)) {
  const std::filesystem::path checksum_path = path_ / kManifestChecksumFile;
  checksum_ = Blaming(checksum_path, [&] { return TextOf(checksum_path); });
  if (checksum_.ends_with('\n')) checksum_.pop_back();
  Blaming(manifest_path(), [&] {
    const std::string text = TextOf(manifest_path());
    Require(ChecksumOf(text) == checksum_, "it is damaged: its checksum differs from that in ",
            checksum_path.string());
    manifest_ = Manifest::Parse(text);
    for (const SavedFile& file : manifest_.files) {
      PathInside(path_, file.name);
      files_by_table_[file.table].push_back(file);
    }
  });
}

const TableHead& Checkpoint::HeadOf(const std::string& table) const {
  const auto found = manifest_.variables.find(table);
  if (found == manifest_.variables.end() || !found->second.table) {
    throw Damaged(Str(manifest_path().string(), ": it has no table \"", table, "\""));
  }
  return *found->second.table;
}

const std::vector<SavedFile>& Checkpoint::FilesOf(const std::optional<std::string>& table) const {
  static const std::vector<SavedFile> none;
  const auto found = files_by_table_.find(table);
  return found == files_by_table_.end() ? none : found->second;
}

void Checkpoint::RequirePresent(const SavedFile& file) const {
  Blaming(path_ / file.name, [&] {
    const int64_t bytes = File::Open(path_ / file.name)->size();
    Require(bytes == file.bytes, "it has ", bytes, " bytes, but was saved with ", file.bytes);
  });
}

Checkpoint::Verdict Checkpoint::Examine(const SavedFile& file) const try {
  RequirePresent(file);
  const std::filesystem::path path = path_ / file.name;
  return Blaming(path, [&]() -> Verdict {
    Require(ChecksumOfFile(path) == file.checksum,
            "it is damaged: its checksum differs from the manifest's");
    if (file.table) return {VerifyPiece(SafetensorsFile(path), HeadOf(*file.table))};
    VerifyParts(SafetensorsFile(path), manifest_);
    return {};
  });
} catch (const Damaged& damage) {
  return {.problem = damage.what()};
}

int64_t Checkpoint::Verify(const std::optional<std::string>& table, const Ranks& ranks) const {
  const std::vector<SavedFile>& files = FilesOf(table);
  std::vector<Verdict>& own = verdicts_[{table, ranks.size}];
  if (own.empty()) {
    own.resize(CeilDiv(std::ssize(files) - ranks.rank, ranks.size));
    ParallelFor(std::ssize(own), 1,
                [&](int64_t i, int64_t) { own[i] = Examine(files[ranks.rank + i * ranks.size]); });
  }
  int64_t own_keys = 0, all_keys = 0;
  for (const Verdict& verdict : own) {
    if (!verdict.problem.empty()) throw Damaged(verdict.problem);
    own_keys += verdict.keys;
  }
  for (const std::string& count : ranks.AllGather("verifying a checkpoint", Str(own_keys))) {
    all_keys += std::stoll(count);
  }
  return all_keys;
}

}  // namespace sparsefluid::checkpoint
