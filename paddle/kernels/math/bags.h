// Bags: consecutive rows that belong together, and are pooled into one.
#pragma once

#include <cmath>

#include "paddle/base/error.h"
#include "paddle/base/views.h"
#include "paddle/kernels/math/ids.h"

namespace sparsefluid::kernels {

enum class Pooling : int32_t { kNone, kSum, kAverage, kSqrt, kMax, kFirst, kLast };

// Whether the result is a multiple of the rows' sum. Only these go through PoolKernels.
constexpr bool IsASum(Pooling pooling) { return pooling <= Pooling::kSqrt; }

// From Fluid's `pooltype`.
inline Pooling PoolingNamed(std::string_view name) {
  if (name == "SUM") return Pooling::kSum;
  if (name == "AVERAGE") return Pooling::kAverage;
  if (name == "SQRT") return Pooling::kSqrt;
  if (name == "MAX") return Pooling::kMax;
  if (name == "FIRST") return Pooling::kFirst;
  Require(name == "LAST", "pooltype must be SUM, AVERAGE, SQRT, MAX, FIRST or LAST, not \"", name,
          "\"");
  return Pooling::kLast;
}

// Bag b is rows [offsets[b], offsets[b + 1]). Without pooling there are no offsets.
struct Bags {
  Span<const int64_t> offsets;
  Pooling pooling = Pooling::kNone;
  int64_t longest = 0;  // No bag has more rows. CUDA needs it to share long bags among threads.

  SPARSEFLUID_HOST_DEVICE bool pooled() const { return pooling != Pooling::kNone; }
  SPARSEFLUID_HOST_DEVICE int64_t count() const { return offsets.size - 1; }
  SPARSEFLUID_HOST_DEVICE int64_t BagOf(int64_t row) const {
    return pooled() ? SectionOf(row, offsets.data + 1, count()) : row;
  }

  // What the bag's sum is multiplied by.
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Weight(int64_t bag) const {
    const auto length = static_cast<T>(offsets[bag + 1] - offsets[bag]);
    if (pooling == Pooling::kSum || length == 0) return 1;
    return 1 / (pooling == Pooling::kSqrt ? std::sqrt(length) : length);
  }
};

}  // namespace sparsefluid::kernels
