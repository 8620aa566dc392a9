// Spreads the tables of one exchange over the threads, since most are too small to be divided.
#pragma once

#include <vector>

#include "paddle/platform/place.h"
#include "paddle/platform/tasks.h"

namespace sparsefluid {

// Calls task(i) for each entry of `keys`, which says how many it handles. A GPU's tasks are queued
// in turn, on the caller's stream.
inline void ForEachTableOn(Place place, std::vector<int64_t> keys,
                           FunctionRef<void(int64_t)> task) {
  if (!place.is_cpu()) {
    for (int64_t i = 0; i < std::ssize(keys); ++i) task(i);
    return;
  }
  constexpr int64_t kBytesForAKey = 64;
  for (int64_t& count : keys) count *= kBytesForAKey;
  if (!keys.empty()) ForEachTask(SpanOf(keys), TaskMemory::kLasting, task);
}

}  // namespace sparsefluid
