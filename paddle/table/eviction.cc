#include "paddle/table/eviction.h"

namespace sparsefluid {

void Eviction::DropUnusedSince(const KeyedColumns& columns, int64_t time, Remove remove) {
  Drop([&] { return oldest_.UnusedSince(columns, time); }, remove);
}

void Eviction::DropBeyond(const KeyedColumns& columns, int64_t limit, Remove remove) {
  while (columns.size_bound() > limit && columns.size() > limit) {
    Drop([&] { return oldest_.SomeOldest(columns, columns.size() - limit); }, remove);
  }
}

std::vector<int64_t> Eviction::OldestTimes(const KeyedColumns& columns, int64_t count) {
  return columns.size() > 0 ? oldest_.OldestTimes(columns, count) : std::vector<int64_t>();
}

// The queue has already popped the chosen keys, so it must be rebuilt if removing them fails.
void Eviction::Drop(FunctionRef<Tensor()> choose, Remove remove) try {
  remove(choose());
} catch (...) {
  Reset();
  throw;
}

}  // namespace sparsefluid
