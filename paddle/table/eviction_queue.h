// Finds a table's least recently used keys without a pass over the table for every step.
//
// Now and then it sorts the oldest quarter of the keys. Those that have not been used since are
// still the oldest, and in order. So the answers are exact, and an empty queue gives the same ones.
#pragma once

#include "paddle/table/keyed_columns.h"

namespace sparsefluid {

// The caller removes the slots that a call returns, or else starts again with a new queue.
class EvictionQueue {
 public:
  static constexpr std::string_view kLastUse = "last_use";  // The column of times that it reads.

  // All that were last used before `time`.
  Tensor UnusedSince(const KeyedColumns& columns, int64_t time);
  // The oldest, but at most `count` of them and perhaps none. Ask again for more.
  Tensor SomeOldest(const KeyedColumns& columns, int64_t count);
  // The times of the keys that such a call would return, and of at least one key. The table must
  // have a key.
  std::vector<int64_t> OldestTimes(const KeyedColumns& columns, int64_t count);

  int64_t bytes() const { return keys_.bytes() + times_.bytes(); }

 private:
  void Refill(const KeyedColumns& columns, int64_t keys_wanted, int64_t time_wanted);
  // Of the next `window` entries: their slots, and the positions of those that are still good.
  std::pair<Tensor, Tensor> Inspect(const KeyedColumns& columns, int64_t window) const;
  // Passes over up to `window` entries, and stops after `most` that are still good.
  Tensor Pop(const KeyedColumns& columns, int64_t window, int64_t most);

  Tensor keys_;   // All that were last used up to `horizon_`, the oldest first.
  Tensor times_;  // Theirs at that moment, on the host.
  int64_t horizon_ = -1;
  int64_t next_ = 0;
};

}  // namespace sparsefluid
