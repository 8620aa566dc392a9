// Covers a short run of columns with steps of a fixed size. A CPU then needs no scalar loop for
// what is left over, which is most of a narrow row.
#pragma once

#include <cstdint>
#include <type_traits>

#include "paddle/base/host_device.h"

namespace sparsefluid::kernels {

// Calls use(lanes) with a constant: the largest power of two within both `count` and `Most`. A CUDA
// thread takes one column at a time.
template <int Most, class Use>
SPARSEFLUID_HOST_DEVICE void WithLanesFor([[maybe_unused]] int64_t count, Use use) {
#ifdef __CUDA_ARCH__
  use(std::integral_constant<int, 1>());
#else
  if constexpr (Most > 1) {
    if (count < Most) return WithLanesFor<Most / 2>(count, use);
  }
  use(std::integral_constant<int, Most>());
#endif
}

// Calls step(first) for steps of `Lanes` columns that cover [begin, end), which must have that
// many. The last step overlaps the one before it, so doing a column twice must be harmless.
template <int Lanes, class Step>
SPARSEFLUID_HOST_DEVICE void InOverlappingSteps(int64_t begin, int64_t end, Step step) {
  for (; begin < end - Lanes; begin += Lanes) step(begin);
  step(end - Lanes);
}

// Calls body(lane) for each lane, as one vector's work. No call may read what another writes.
template <int Lanes, class Body>
#ifndef __CUDACC__
[[gnu::flatten]]  // A call that is left in the loop keeps it scalar.
#endif
SPARSEFLUID_HOST_DEVICE inline void
ForEachLane(Body body) {
  SPARSEFLUID_INDEPENDENT_ITERATIONS
#if !defined(__CUDACC__) && !defined(__clang__)
#pragma GCC unroll 1  // GCC vectorizes the loop only if it has not unrolled it first.
#endif
  for (int lane = 0; lane < Lanes; ++lane) body(lane);
}

// Calls body(j) at least once for each column of [begin, end). No call may read what one writes.
template <class Body>
SPARSEFLUID_HOST_DEVICE void ForEachColumn(int64_t begin, int64_t end, Body body) {
  if (begin == end) return;
  WithLanesFor<16>(end - begin, [&](auto lanes) {
    InOverlappingSteps<lanes>(begin, end, [&](int64_t first) {
      ForEachLane<lanes>([&](int lane) { body(first + lane); });
    });
  });
}

// Keeps the loop that calls it scalar, for a loop so short that setting up vectors takes longer.
SPARSEFLUID_HOST_DEVICE inline void StayScalar() {
#ifndef __CUDACC__
  asm("");
#endif
}

}  // namespace sparsefluid::kernels
