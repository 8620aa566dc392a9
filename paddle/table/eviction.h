// Chooses the keys that a table's bounds say must go: those unused for `ttl_steps`, and the least
// recently used beyond `max_keys`.
#pragma once

#include "paddle/base/function_ref.h"
#include "paddle/table/eviction_queue.h"

namespace sparsefluid {

// Not synchronized. Every call takes the same table's columns.
class Eviction {
 public:
  // Takes those slots out of the columns.
  using Remove = FunctionRef<void(const Tensor& slots)>;

  // When each slot was last used, as a TableCounters::time. Null if the table never evicts.
  static int64_t* last_use(const KeyedColumns& columns) {
    return columns.As<int64_t>(EvictionQueue::kLastUse);
  }

  void DropUnusedSince(const KeyedColumns& columns, int64_t time, Remove remove);
  void DropBeyond(const KeyedColumns& columns, int64_t limit, Remove remove);
  // At most `count` times of last use, the oldest first, and at least one if there is a key.
  std::vector<int64_t> OldestTimes(const KeyedColumns& columns, int64_t count);

  // Needed once the times have been replaced, or have moved to another place.
  void Reset() { oldest_ = {}; }
  int64_t bytes() const { return oldest_.bytes(); }

 private:
  void Drop(FunctionRef<Tensor()> choose, Remove remove);

  EvictionQueue oldest_;
};

}  // namespace sparsefluid
