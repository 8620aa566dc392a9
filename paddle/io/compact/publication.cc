#include "paddle/io/compact/publication.h"

#include <algorithm>

#include "paddle/base/error.h"
#include "paddle/io/manifest.h"

namespace sparsefluid::compact {
namespace {

namespace fs = std::filesystem;

// Each delta costs a follower a copy, and each of their rows an entry in its overlay.
constexpr size_t kMostDeltas = 256;
constexpr int64_t kBaseBytesForEachInDeltas = 4;
constexpr int64_t kLeastBytesToFold = 1 << 20;

fs::path LockIn(const fs::path& folder) {
  Require(TypeOf(folder / "__model__") == fs::file_type::not_found, folder.string(),
          " holds a model that is not compact; choose another folder");
  CreateFolder(folder);
  return folder / kWritersLock;
}

bool HasPiledUp(const Version& version) {
  const auto& files = version.files();
  int64_t bytes = 0;
  for (size_t i = 1; i < files.size(); ++i) bytes += files[i]->file.bytes();
  return files.size() > kMostDeltas ||
         bytes > std::max(files[0]->file.bytes() / kBaseBytesForEachInDeltas, kLeastBytesToFold);
}

// A follower has loaded all of its deltas, but may still be reading its base, which it loses when
// that is removed on another host.
void RemoveBefore(int64_t base, const fs::path& folder, bool keeps_previous_base) {
  const Listing listing(folder);
  std::vector<int64_t> earlier(listing.bases.begin(), listing.bases.lower_bound(base));
  if (keeps_previous_base && !earlier.empty()) earlier.pop_back();
  for (const int64_t number : earlier) RemoveTree(folder / BaseName(number));
  for (const int64_t number : listing.deltas) {
    if (number <= base) RemoveTree(folder / DeltaName(number));
  }
}

// Requires the folder's lock.
void WriteBase(const Version& version, const Lineage& lineage, const fs::path& folder) {
  Draft draft(folder / kDraftName);
  try {
    Output::ToFile(draft.path() / BaseName(lineage.number),
                   [&](Output& output) { version.Write(output, lineage); });
  } catch (const Error& error) {
    Fail("cannot write ", (folder / BaseName(lineage.number)).string(), ": ", error.what());
  }
  draft.CommitInto(folder);
}

}  // namespace

template <class Write>
void Publication::Writing(Write write) try {
  Require(file_ != nullptr, "it is closed");
  write(writer_.value());
} catch (const Error& error) {
  Fail("cannot publish to ", follower_.folder().string(), ": ", error.what());
}

Publication::Publication(Follower& follower, Plan plan)
    : follower_(follower),
      plan_(std::move(plan)),
      lock_(LockIn(follower.folder()), FileLock::Afterwards::kRemoveFile) {
  follower_.CatchUp();
  const Version::Shared& current = follower_.current();
  if (!plan_.type && current && !current->tables().empty()) {
    plan_.type = current->tables().begin()->second.format().type;
  }
  if (!plan_.as_base && current && follower_.problem().empty() && CanFollow(*current)) {
    parent_ = current;
  }
  number_ = Listing(follower_.folder()).newest() + 1;
  has_changes_ = !parent_;

  const fs::path& draft = draft_.emplace(follower_.folder() / kDraftName).path();
  file_.reset(std::fopen((draft / (parent_ ? DeltaName : BaseName)(number_)).c_str(), "wbxe"));
  if (!file_) Fail("cannot publish to ", follower_.folder().string(), ": ", std::strerror(errno));
  writer_.emplace(Output(file_.get()), Lineage{number_, "", parent_id()});
  Writing([&](VersionWriter& writer) {
    for (const auto& [name, bytes] : plan_.parts) {
      if (parent_ && parent_->Part(name) == bytes) continue;
      writer.AddPart(name, bytes);
      has_changes_ = true;
    }
  });
}

RecordFormat Publication::FormatOf(const std::string& name) const {
  return {plan_.type.value_or(RowType::kFloat32), plan_.widths.at(name)};
}

// A version that a follower could not load is replaced, and not added to.
bool Publication::CanFollow(const Version& version) const try {
  const Listing listing(follower_.folder());
  for (const auto& file : version.files()) {
    const auto& listed = file->lineage.parent.empty() ? listing.bases : listing.deltas;
    if (!listed.contains(file->lineage.number)) return false;
    file->file.VerifyAll();
  }
  const auto has_name = [](const std::string& name, const auto& part) {
    return name == part.first;
  };
  const auto has_format = [&](const auto& table, const auto& planned) {
    return table.first == planned.first && table.second.format() == FormatOf(table.first);
  };
  return version.lineage().number == listing.newest() &&
         std::ranges::equal(version.part_names(), plan_.parts, has_name) &&
         std::ranges::equal(version.tables(), plan_.widths, has_format);
} catch (const Error&) {
  return false;
}

Publication::OpenTable& Publication::open_table() {
  if (!table_) Fail("no table has been begun");
  return *table_;
}

void Publication::BeginTable(const std::string& name, bool is_whole) {
  Require(!table_ && plan_.widths.contains(name) && (is_whole || parent_),
          "cannot begin the table ", name);
  const VersionTable* const earlier = parent_ ? &parent_->table(name) : nullptr;
  table_ = {FormatOf(name), earlier, is_whole, earlier != nullptr ? earlier->size() : 0,
            std::vector<bool>(earlier != nullptr ? earlier->positions() : 0)};
  Writing([&](VersionWriter& writer) { writer.BeginTable(name, FormatOf(name)); });
}

void Publication::AddRows(Span<const int64_t> keys, Matrix<const float> rows) {
  OpenTable& table = open_table();
  Require(rows.rows == keys.size && rows.width == table.format.width,
          "the rows do not fit the table");
  std::vector<std::byte> record(table.format.bytes());
  Writing([&](VersionWriter& writer) {
    for (int64_t i = 0; i < keys.size; ++i) {
      table.format.Encode(keys[i], rows.row(i), record.data());
      const auto old =
          table.earlier != nullptr ? table.earlier->Find(keys[i]) : VersionTable::Found{};
      if (old.record == nullptr) {
        ++table.size;
      } else {
        table.is_settled[old.position] = true;
        if (std::memcmp(record.data(), old.record, record.size()) == 0) continue;
      }
      writer.AddRecord(record.data());
      has_changes_ = true;
    }
  });
}

void Publication::Remove(Span<const int64_t> keys) {
  const VersionTable* const earlier = open_table().earlier;
  for (int64_t i = 0; earlier != nullptr && i < keys.size; ++i)
    RemoveIfUnsettled(earlier->Find(keys[i]));
}

void Publication::RemoveIfUnsettled(VersionTable::Found found) {
  OpenTable& table = open_table();
  if (found.record == nullptr || table.is_settled[found.position]) return;
  table.is_settled[found.position] = has_changes_ = true;
  table.removed.push_back(KeyAt(found.record));
  --table.size;
}

void Publication::EndTable() {
  const OpenTable& table = open_table();
  if (table.is_whole && table.earlier != nullptr) {
    table.earlier->ForEach([&](VersionTable::Found found) { RemoveIfUnsettled(found); });
  }
  Writing([&](VersionWriter& writer) { writer.EndTable(table.size, table.removed); });
  table_.reset();
  ++tables_ended_;
}

Version::Shared Publication::Commit() {
  Require(draft_ && tables_ended_ == plan_.widths.size(), "a table has not been written");
  const fs::path& folder = follower_.folder();
  Writing([&](VersionWriter& writer) {
    writer.Finish();
    if (std::fclose(file_.release()) != 0) Fail(std::strerror(errno));
  });
  if (has_changes_) draft_.value().CommitInto(folder);
  draft_.reset();
  if (!parent_) RemoveBefore(number_, folder, /*keeps_previous_base=*/!plan_.as_base);

  follower_.CatchUp();
  Require(follower_.problem().empty(), "cannot read what was published: ", follower_.problem());
  Version::Shared version = follower_.current();
  if (HasPiledUp(*version)) {
    WriteBase(*version, {version->lineage().number, version->lineage().id}, folder);
    RemoveBefore(version->lineage().number, folder, /*keeps_previous_base=*/true);
  }
  return version;
}

void SaveAsBase(const Version& version, const fs::path& folder) {
  const FileLock lock(LockIn(folder), FileLock::Afterwards::kRemoveFile);
  const int64_t number = std::max(Listing(folder).newest() + 1, version.lineage().number);
  WriteBase(version, {number}, folder);
  RemoveBefore(number, folder, /*keeps_previous_base=*/false);
}

}  // namespace sparsefluid::compact
