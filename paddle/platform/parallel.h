// Every kernel's source of CPU threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "paddle/base/function_ref.h"

namespace sparsefluid {

// FLAGS_sparsefluid_threads, or else the number of CPUs that the process may use.
int ThreadCount();

// Calls body(begin, end) for each piece of [0, count), on the calling thread and on a pool's.
// Pieces begin at multiples of `piece` whatever the number of threads, so a result that depends
// only on them is repeatable. An exception from `body` is thrown here. Works after a fork.
void ParallelFor(int64_t count, int64_t piece, FunctionRef<void(int64_t, int64_t)> body);

// How many items, each touching `bytes_each`, are worth handing to another thread.
constexpr int64_t PieceFor(int64_t bytes_each) {
  constexpr int64_t kBytesPerPiece = 128 << 10;
  return std::max<int64_t>(1, kBytesPerPiece / std::max<int64_t>(1, bytes_each));
}

}  // namespace sparsefluid
