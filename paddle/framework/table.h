// The growing table: rows found by key, where every 64-bit value is a key.
//
// An index maps a key to a slot; slots are numbered in order of first appearance. Keys, rows and
// each kind of optimizer state are columns by slot, so growth rehashes only the index.
#pragma once

#include <map>
#include <memory>
#include <shared_mutex>
#include <string>

#include "paddle/base/random.h"
#include "paddle/framework/selected_rows.h"
#include "paddle/kernels/backend.h"
#include "paddle/platform/growing_memory.h"

namespace sparsefluid {

// Not synchronized by itself: hold `mutex()`, shared for const members and exclusive for the rest.
// Keys and slots passed as views are in the memory of `place()`, which must be the current one.
class Table {
 public:
  // `initializer` fills the rows that ReplaceKeys adds.
  Table(Place place, DType dtype, int64_t width, Uniform initializer);
  // Throws if a key repeats.
  Table(Place place, const SelectedRows& content, Uniform initializer);

  std::shared_mutex& mutex() const { return mutex_; }
  Place place() const { return place_; }
  DType dtype() const { return dtype_; }
  int64_t width() const { return width_; }
  int64_t height() const { return height_; }
  void set_height(int64_t height) { height_ = height; }
  int64_t size() const;  // Waits on CUDA.

  const kernels::KeyIndex& index() const { return *index_; }

  // As KeyIndex::Find, but absent keys are added, with rows drawn from `initializer`.
  void FindOrInsert(Span<const int64_t> keys, kernels::Padding padding, const Uniform& initializer,
                    int64_t* slots);

  // Views by slot, valid until the table grows. On CUDA they may end in slots not yet in use.
  RawRows rows() const { return RowsOf(*rows_); }
  // Created on first use, with `initial` for present and future keys.
  RawRows State(const std::string& name, double initial);

  // In slot order.
  Tensor CopyKeys() const;
  Tensor CopyRows() const;

  // The two halves of replacing the content, in either order. Rows stay in their slots, and spare
  // ones wait there for keys. New keys drop the optimizer state, which described the old ones.
  void ReplaceKeys(Tensor keys);
  void ReplaceRows(const Tensor& values);

  void MoveTo(Place place);

 private:
  struct StateColumn {
    std::unique_ptr<GrowingMemory> memory;
    double initial;
  };

  int64_t row_bytes() const { return width_ * SizeOf(dtype_); }
  RawRows RowsOf(const GrowingMemory& column) const;
  void ReserveSlots(int64_t count);
  void MakeRoomFor(int64_t more);
  void Draw(const GrowingMemory& column, const Uniform& distribution, const Tensor& slot_range,
            int64_t at_most) const;
  // Swaps in an index of these keys alone. Columns other than the keys' are the caller's to fill.
  void Reindex(Tensor keys);

  mutable std::shared_mutex mutex_;
  Place place_;
  DType dtype_;
  int64_t width_;
  int64_t height_ = 0;
  Uniform initializer_;

  std::unique_ptr<kernels::KeyIndex> index_;
  std::unique_ptr<GrowingMemory> keys_;
  std::unique_ptr<GrowingMemory> rows_;
  std::map<std::string, StateColumn> states_;

  Tensor latest_;  // The index's SlotRange. It stays on the device, so growth need not wait.
  int64_t size_bound_ = 0;   // What the host knows: there are at most this many keys.
  int64_t capacity_ = 0;     // Of every column, in slots.
  int64_t spare_until_ = 0;  // Slots before this hold rows from ReplaceRows, even without a key.
};

}  // namespace sparsefluid
