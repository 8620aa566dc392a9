// Kernels over bags: consecutive rows that belong together.
#pragma once

#include <cmath>

#include "paddle/base/views.h"

namespace sparsefluid::kernels {

enum class Pooling { kSum, kAverage, kSqrt };

// Bag b is rows [offsets[b], offsets[b + 1]).
struct Bags {
  Span<const int64_t> offsets;
  Pooling pooling;

  SPARSEFLUID_HOST_DEVICE int64_t count() const { return offsets.size - 1; }

  // What the bag's sum is multiplied by. The bag must not be empty.
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Weight(int64_t bag) const {
    if (pooling == Pooling::kSum) return 1;
    const auto length = static_cast<T>(offsets[bag + 1] - offsets[bag]);
    return 1 / (pooling == Pooling::kSqrt ? std::sqrt(length) : length);
  }
};

template <class T>
class PoolKernels {
 public:
  virtual ~PoolKernels() = default;

  // Adds each bag's rows from first to last and weighs the sum. An empty bag gives `if_empty`.
  virtual void Pool(Bags bags, Matrix<const T> rows, T if_empty, Matrix<T> pooled) const = 0;

  // The gradient of Pool: every row of a bag is the bag's row, weighed.
  virtual void Spread(Bags bags, Matrix<const T> pooled, Matrix<T> rows) const = 0;
};

}  // namespace sparsefluid::kernels
