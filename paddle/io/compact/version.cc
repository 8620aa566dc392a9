#include "paddle/io/compact/version.h"

#include <bit>

#include "paddle/base/error.h"

namespace sparsefluid::compact {
namespace {

constexpr std::byte kRemoved{};

}  // namespace

VersionTable::VersionTable(const VersionFile::Table& base)
    : VersionTable(base.format, base.records.count, base.records) {}

VersionTable VersionTable::With(const VersionFile::Table& delta) const {
  VersionTable next(format_, delta.keys, base_);
  const auto most = static_cast<uint64_t>(in_overlay_ + delta.records.count + delta.removed.size);
  if (2 * most <= overlay_.size()) {
    next.overlay_ = overlay_;
    next.in_overlay_ = in_overlay_;
  } else {
    next.overlay_.resize(std::bit_ceil(2 * most));
    for (const Entry& entry : overlay_) {
      if (entry.record != nullptr) next.Put(entry);
    }
  }
  for (const int64_t key : delta.removed) next.Put({key, &kRemoved});
  for (int64_t i = 0; i < delta.records.count; ++i) {
    next.Put({KeyAt(delta.records.At(i)), delta.records.At(i)});
  }
  return next;
}

int64_t VersionTable::EntryFor(int64_t key) const {
  const uint64_t mask = overlay_.size() - 1;
  uint64_t at = PartitionHash(key) & mask;
  while (overlay_[at].record != nullptr && overlay_[at].key != key) at = (at + 1) & mask;
  return static_cast<int64_t>(at);
}

void VersionTable::Put(Entry entry) {
  Entry& place = overlay_[EntryFor(entry.key)];
  in_overlay_ += place.record == nullptr ? 1 : 0;
  place = entry;
}

void VersionTable::FindRows(Span<const int64_t> keys, const std::byte** rows) const {
  for (int64_t i = 0; !overlay_.empty() && i < keys.size; ++i) {
    __builtin_prefetch(&overlay_[PartitionHash(keys[i]) & (overlay_.size() - 1)]);
  }
  base_.Find(keys, rows);
  for (int64_t i = 0; i < keys.size; ++i) {
    const std::byte* const newer = overlay_.empty() ? nullptr : overlay_[EntryFor(keys[i])].record;
    const std::byte* const record = newer != nullptr ? newer : rows[i];
    rows[i] = record == nullptr || record == &kRemoved ? nullptr : record + kKeyBytes;
  }
}

VersionTable::Found VersionTable::Find(int64_t key) const {
  if (!overlay_.empty()) {
    const int64_t at = EntryFor(key);
    if (overlay_[at].record == &kRemoved) return {};
    if (overlay_[at].record != nullptr) return {overlay_[at].record, base_.count + at};
  }
  const std::byte* const record = base_.Find(key);
  return record != nullptr ? Found{record, (record - base_.data) / base_.bytes_each} : Found{};
}

void VersionTable::ForEach(FunctionRef<void(Found)> visit) const {
  base_.file->LoadAll();
  for (int64_t i = 0; i < base_.count; ++i) {
    const std::byte* const record = base_.At(i);
    if (overlay_.empty() || overlay_[EntryFor(KeyAt(record))].record == nullptr) visit({record, i});
  }
  for (int64_t at = 0; at < std::ssize(overlay_); ++at) {
    const std::byte* const record = overlay_[at].record;
    if (record != nullptr && record != &kRemoved) visit({record, base_.count + at});
  }
}

Version::Version(std::shared_ptr<const VersionFile> base) {
  Require(base->lineage.parent.empty(), base->file.title(), " is a delta, and not a base");
  for (const auto& [name, table] : base->tables) tables_.emplace(name, table);
  files_.push_back(std::move(base));
}

Version Version::With(std::shared_ptr<const VersionFile> delta) const {
  const std::string& title = delta->file.title();
  Require(!delta->lineage.parent.empty() && delta->lineage.parent == lineage().id &&
              delta->lineage.number == lineage().number + 1,
          title, " does not follow this folder's version ", lineage().number);
  delta->file.LoadAll();
  Version next;
  for (const auto& [name, table] : tables_) {
    const auto changes = delta->tables.find(name);
    Require(changes != delta->tables.end() && changes->second.format == table.format(), title,
            " does not have the tables of its base");
    next.tables_.emplace(name, table.With(changes->second));
  }
  next.files_ = files_;
  next.files_.push_back(std::move(delta));
  return next;
}

std::vector<std::string> Version::part_names() const {
  std::vector<std::string> names;
  for (const auto& [name, bytes] : files_[0]->parts) names.push_back(name);
  return names;
}

const VersionTable& Version::table(const std::string& name) const {
  Require(tables_.contains(name), files_[0]->file.title(), " has no table \"", name, "\"");
  return tables_.at(name);
}

std::string_view Version::Part(const std::string& name) const {
  for (size_t i = files_.size(); i-- > 0;) {
    const auto found = files_[i]->parts.find(name);
    if (found == files_[i]->parts.end()) continue;
    const auto [data, size] = found->second;
    files_[i]->file.Load(data, size);
    return {reinterpret_cast<const char*>(data), static_cast<size_t>(size)};
  }
  Fail(files_[0]->file.title(), " has no \"", name, "\"");
}

void Version::Write(Output output, const Lineage& lineage) const {
  VersionWriter writer(output, lineage);
  for (const std::string& name : part_names()) writer.AddPart(name, Part(name));
  for (const auto& [name, table] : tables_) {
    writer.BeginTable(name, table.format());
    table.ForEach([&](VersionTable::Found found) { writer.AddRecord(found.record); });
    writer.EndTable(table.size());
  }
  writer.Finish();
}

}  // namespace sparsefluid::compact
