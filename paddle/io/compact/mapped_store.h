// A table of a compact model: the records of a base, under an overlay that points into the deltas
// since. Its rows stay on the host, where a lookup decodes those that it needs.
#pragma once

#include <memory>
#include <vector>

#include "paddle/io/compact/version_file.h"
#include "paddle/table/store.h"

namespace sparsefluid::compact {

// Its rows never change, so any number of threads may read them with no lock. Copies share them,
// and keep their files alive. Calls throw if they meet a block that cannot be loaded.
class MappedStore final : public Store {
 public:
  using Section = std::shared_ptr<const VersionFile::Table>;

  // `position` is below `positions()`, and no two keys share one.
  struct Record {
    const std::byte* bytes = nullptr;
    int64_t position = 0;
  };

  explicit MappedStore(Section base);
  // The delta must have been loaded.
  MappedStore With(Section delta) const;

  RowFormat format() const { return format_; }
  int64_t positions() const { return base_.count + std::ssize(*overlay_); }
  // An absent key's has no bytes.
  Record FindRecord(int64_t key) const;
  void ForEachRecord(FunctionRef<void(Record)> visit) const;

  const TableSpec& spec() const override { return spec_; }
  Place place() const override { return place_; }
  int64_t height() const override { return 0; }
  int64_t size() const override { return size_; }
  uint64_t layout() const override { return 0; }
  void MoveTo(Place place) override;

  // A key's slot means nothing beyond the call that found it.
  using Store::Find;
  PinnedRows Find(Span<const int64_t> keys, kernels::Padding padding, Wanted wanted) const override;
  void Scan(int64_t rows_each,
            FunctionRef<void(const Tensor&, const Tensor&)> visit) const override;

  PinnedRows FindOrInsert(Span<const int64_t>, kernels::Padding, const Insertion&) override {
    FailAsReadOnly();
  }
  void PrepareUpdate(const Slots&, const Names&) override { FailAsReadOnly(); }

 private:
  struct Entry {
    int64_t key = 0;
    const std::byte* record = nullptr;  // Null if the entry is free. A mark if the key has gone.
  };

  // Returns where the key is in an overlay that is not empty, or else where it would be.
  int64_t EntryFor(int64_t key) const;
  void Put(Entry entry);

  // Writes each key's stored row, or else `zeros_`, for at most kKeysAtOnce keys.
  void FindRows(Span<const int64_t> keys, kernels::Padding padding, const std::byte** rows) const;
  // Both return decoded rows, and write each key's position among them.
  Tensor ReadEach(Span<const int64_t> keys, kernels::Padding padding, int64_t* positions) const;
  Tensor ReadDistinct(Span<const int64_t> keys, kernels::Padding padding, int64_t* positions) const;

  RowFormat format_;
  std::vector<std::byte> zeros_;  // A stored row of zeros, in any format.
  TableSpec spec_;
  Place place_ = CPUPlace();
  int64_t size_;
  Records base_;
  std::vector<Section> sections_;
  std::shared_ptr<std::vector<Entry>> overlay_;  // A power of two of them, at most half in use.
  int64_t in_overlay_ = 0;
};

}  // namespace sparsefluid::compact
