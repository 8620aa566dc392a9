// A table's storage: an index from key to slot, and named columns by slot. The slots in use are
// always the first ones. Growth maps more pages for the columns, and rehashes only the index.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "paddle/base/stamp.h"
#include "paddle/platform/memory/late_read.h"
#include "paddle/table/columns.h"
#include "paddle/tensor/index_lists.h"

namespace sparsefluid {

// Views and lists are on `place()`, which must be the current one. A call that runs out of memory
// throws, and has changed no key and no column's content.
class KeyedColumns {
 public:
  static constexpr std::string_view kKeys = "keys";  // The column that is always there.
  static constexpr int kSlotBits = 32;

  explicit KeyedColumns(Place place);
  KeyedColumns CopyTo(Place place, const std::vector<std::string>& left_out = {}) const;

  Place place() const { return columns_.place(); }
  int64_t size() const;  // Waits on CUDA.
  // What the host knows without waiting: there are at most this many keys.
  int64_t size_bound() const { return size_bound_; }
  // The host gives a page only when it is written, and a GPU when it is reserved.
  int64_t slots_in_memory() const { return place().is_cpu() ? size_bound_ : columns_.capacity(); }
  int64_t bytes() const;
  // A stamp that changes whenever a key leaves its slot. No two tables share one.
  uint64_t layout() const { return layout_; }

  const kernels::KeyIndex& index() const { return *index_; }
  // As KeyIndex::Find. Under a Deferral, it and FindOrInsert write the slots later.
  int64_t Find(Span<const int64_t> keys, kernels::Padding padding, int64_t* slots) const;
  Tensor SlotsOf(Span<const int64_t> keys, kernels::Padding padding = {}) const;

  // A view of `size_bound()` rows, valid until the columns grow. Null if there is no such column.
  RawRows operator[](std::string_view name) const { return columns_.View(name, size_bound_); }
  template <class T>
  T* As(std::string_view name) const {
    return reinterpret_cast<T*>((*this)[name].data);
  }
  const int64_t* keys() const { return As<int64_t>(kKeys); }

  bool Has(std::string_view name) const { return columns_.Has(name); }
  std::vector<std::string> names() const { return columns_.names(); }
  // Its content is the caller's to fill.
  void Add(std::string_view name, int64_t row_bytes) { columns_.Add(name, row_bytes); }
  void Drop(const std::string& name) { columns_.Drop(name); }
  void GiveUp(std::string_view name, Columns& taker) noexcept { taker.TakeFrom(columns_, name); }

  // The first makes room in the columns alone, and the second in the index too.
  void ReserveSlots(int64_t count);
  void Reserve(int64_t count);
  void MakeRoomFor(int64_t more);
  void ReserveNoSpareSlotsBeyond(int64_t count) { most_spare_ = count; }

  // Writes each key's slot. Returns a bound on the number of new ones. Unless that is 0, they are
  // `*added()`, for the caller to fill.
  int64_t FindOrInsert(Span<const int64_t> keys, kernels::Padding padding, int64_t* slots);
  const kernels::SlotRange* added() const { return range(); }
  // After a deferred insertion: `copy` will hold `*added()` once `arrival` is done.
  void ExpectAdded(std::shared_ptr<std::byte> copy, std::shared_ptr<gpu::Event> arrival) {
    latest_added_.Expect(std::move(copy), std::move(arrival));
  }

  // The slots must differ. The last rows move into the gaps, so other keys' slots change.
  void Remove(const Tensor& slots);
  void Clear();

  // Gives the slots these keys, in order, and leaves the other columns alone. Returns the slots.
  // Throws if a key repeats.
  Tensor ReplaceKeys(Tensor keys);

 private:
  kernels::SlotRange* range() const { return reinterpret_cast<kernels::SlotRange*>(added_.raw()); }
  void SetSize(int64_t size);

  std::unique_ptr<kernels::KeyIndex> index_;
  Columns columns_;
  Tensor added_;  // A SlotRange. It stays on the device, so growth need not wait.
  int64_t size_bound_ = 0;
  LateRead<kernels::SlotRange> latest_added_;  // On CUDA. It makes the bound exact again.
  int64_t most_spare_ = kernels::KeyIndex::kMaxKeys;
  uint64_t layout_ = NewStamp();
};

}  // namespace sparsefluid
