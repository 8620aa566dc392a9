// The frames of a tiered table's cache. Each holds one key's row and optimizer state on the table's
// place. This keeps track of which are in use, and chooses those to empty, by the clock rule.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "paddle/table/columns.h"

namespace sparsefluid {

// Not synchronized, except where noted.
class Frames {
 public:
  static constexpr int64_t kNoCopy = -1;

  // The first `taken` rows of the columns are in use.
  Frames(Columns columns, int64_t taken);

  Columns& columns() { return columns_; }
  const Columns& columns() const { return columns_; }
  RawRows operator[](std::string_view column) const { return columns_.View(column, end_); }
  int64_t taken() const { return end_ - free_count_; }
  int64_t bytes() const { return end_ * (columns_.row_bytes() + kBytesOfNotes); }
  std::vector<int64_t> AllTaken() const;

  // A frame that the present batch has touched is not chosen to be emptied.
  void StartBatch() { batch_ += kOneBatch; }
  // A hit also lets the frame outlast several turns of the clock, so that keys which come only once
  // leave first. Returns whether it has a copy. Threads may call this at once.
  bool Touch(int64_t frame, bool is_hit) const {
    const std::atomic_ref<uint32_t> state(states_[frame]);
    const uint32_t before = state.load(std::memory_order_relaxed);
    const uint32_t after = batch_ | (before & (kOneBatch - 1)) | (is_hit ? kTurns : 0);
    if (after != before) state.store(after, std::memory_order_relaxed);
    return (before & kHasCopy) != 0;
  }
  void PrefetchState(int64_t frame) const { __builtin_prefetch(states_ + frame); }

  // The address of a record that is the same as the frame, or kNoCopy.
  int64_t copy_of(int64_t frame) const {
    return (states_[frame] & kHasCopy) != 0 ? links_[frame] : kNoCopy;
  }
  void SetCopy(int64_t frame, int64_t address);

  // Adds frames, up to `most` in all, until `count` are free. Returns how many are still lacking.
  int64_t GrowFor(int64_t count, int64_t most);
  // Fewer than `count` only if the batch has touched all the others.
  std::vector<int64_t> ChooseToEmpty(int64_t count);
  // The next `count` that Take will give.
  std::vector<int64_t> NextFree(int64_t count) const;
  int64_t Take();
  void Free(int64_t frame) noexcept;

 private:
  // A frame's state is the turns that it has left, two flags, and the last batch that touched it.
  static constexpr uint32_t kTurns = 7, kHasCopy = 8, kIsFree = 16, kOneBatch = 32;
  static constexpr int64_t kBytesOfNotes = sizeof(uint32_t) + sizeof(int64_t);

  void Reserve(int64_t count);

  Columns columns_;
  std::unique_ptr<GrowingMemory> state_memory_ = GrowingMemory::On(CPUPlace());
  std::unique_ptr<GrowingMemory> link_memory_ = GrowingMemory::On(CPUPlace());
  uint32_t* states_ = nullptr;
  int64_t* links_ = nullptr;  // A copy's address, or for a free frame, the next free one.
  int64_t end_;               // Of the frames that have ever been used.
  int64_t first_free_ = 0, free_count_ = 0;
  int64_t hand_ = 0;
  uint32_t batch_ = 0;
};

}  // namespace sparsefluid
