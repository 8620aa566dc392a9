// One version of a compact model: a base, under an overlay that points into the deltas
// since. It never changes, so any number of threads may read one with no lock.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "paddle/base/function_ref.h"
#include "paddle/io/compact/version_file.h"

namespace sparsefluid::compact {

// Its calls throw if they meet a block that cannot be loaded.
class VersionTable {
 public:
  // `position` is below `positions()`, and no two keys share one.
  struct Found {
    const std::byte* record = nullptr;
    int64_t position = 0;
  };

  explicit VersionTable(const VersionFile::Table& base);
  // The delta must have been loaded.
  VersionTable With(const VersionFile::Table& delta) const;

  RecordFormat format() const { return format_; }
  int64_t size() const { return size_; }
  int64_t positions() const { return base_.count + std::ssize(overlay_); }

  // Gives each key's row, as the scoring kernels decode it, or null. It allocates nothing.
  void FindRows(Span<const int64_t> keys, const std::byte** rows) const;
  Found Find(int64_t key) const;
  void ForEach(FunctionRef<void(Found)> visit) const;

 private:
  struct Entry {
    int64_t key = 0;
    const std::byte* record = nullptr;  // Null if the entry is free. A mark if the key has gone.
  };

  VersionTable(RecordFormat format, int64_t size, Records base)
      : format_(format), size_(size), base_(base) {}
  // Where the key is in an overlay that is not empty, or else where it would be.
  int64_t EntryFor(int64_t key) const;
  void Put(Entry entry);

  RecordFormat format_;
  int64_t size_;
  Records base_;
  std::vector<Entry> overlay_;  // A power of two of them, at most half in use.
  int64_t in_overlay_ = 0;
};

class Version {
 public:
  using Shared = std::shared_ptr<const Version>;

  explicit Version(std::shared_ptr<const VersionFile> base);
  // Loads all of the delta. Throws unless it follows this version.
  Version With(std::shared_ptr<const VersionFile> delta) const;

  const Lineage& lineage() const { return files_.back()->lineage; }
  // The base, and then the deltas.
  const std::vector<std::shared_ptr<const VersionFile>>& files() const { return files_; }

  const std::map<std::string, VersionTable>& tables() const { return tables_; }
  std::vector<std::string> part_names() const;
  // These two throw if there is none of that name.
  const VersionTable& table(const std::string& name) const;
  std::string_view Part(const std::string& name) const;

  // As a base. With no `id` in the lineage, it is a version of its own.
  void Write(Output output, const Lineage& lineage) const;

 private:
  Version() = default;

  std::vector<std::shared_ptr<const VersionFile>> files_;
  std::map<std::string, VersionTable> tables_;
};

}  // namespace sparsefluid::compact
