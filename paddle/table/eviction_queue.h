// Finds the keys that a table should evict next, without a pass over the table for every step.
//
// Now and then it sorts a share of the keys, those that would go first. Those that have not been
// used since are still first, and in order. So the answers are exact, and an empty queue gives the
// same ones.
#pragma once

#include "paddle/table/keyed_columns.h"
#include "paddle/table/spec.h"

namespace sparsefluid {

// The caller removes the slots that a call returns, or else starts again with a new queue.
class EvictionQueue {
 public:
  // The columns that it reads.
  static constexpr std::string_view kLastUse = "last_use", kCount = "count";

  // Has all keys, the least recently used first.
  EvictionQueue() = default;
  // Has the keys that were last used before that time, the one with the lowest count first.
  explicit EvictionQueue(int64_t counted_before) : counted_before_(counted_before) {}
  int64_t counted_before() const { return counted_before_; }

  // All that were last used before `time`. Only for the first kind of queue.
  Tensor UnusedSince(const KeyedColumns& columns, int64_t time);
  // Whether it may still have a key. `count` is about how many will be taken.
  bool MayHaveKeys(const KeyedColumns& columns, int64_t count);
  // The first, but at most `count` of them and perhaps none. Requires MayHaveKeys.
  Tensor SomeFirst(const KeyedColumns& columns, int64_t count);
  // Of the keys that such a call would return, and of at least one unless it has none.
  std::vector<Standing> FirstStandings(const KeyedColumns& columns, int64_t count);

  int64_t bytes() const { return keys_.bytes() + times_.bytes() + counts_.bytes(); }

 private:
  bool is_by_count() const { return counted_before_ > 0; }
  void RefillWithOldest(const KeyedColumns& columns, int64_t keys_wanted, int64_t time_wanted);
  void RefillWithRarest(const KeyedColumns& columns, int64_t keys_wanted);
  void Keep(const KeyedColumns& columns, const Tensor& ordered_slots, int64_t horizon);
  // Of the next `window` entries: their slots, and the positions of those that are still good.
  std::pair<Tensor, Tensor> Inspect(const KeyedColumns& columns, int64_t window) const;
  // Passes over up to `window` entries, and stops after `most` that are still good.
  Tensor Pop(const KeyedColumns& columns, int64_t window, int64_t most);

  int64_t counted_before_ = 0;
  Tensor keys_;            // In order.
  Tensor times_, counts_;  // Theirs at that moment, on the host.
  int64_t horizon_ = -1;   // A key that was used later has left the queue.
  int64_t next_ = 0;
  bool is_spent_ = false;
};

}  // namespace sparsefluid
