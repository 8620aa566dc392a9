// One thread's share of pooling.
#pragma once

#include "paddle/kernels/cuda/run_sums.cuh"
#include "paddle/kernels/pool_kernels.h"

namespace sparsefluid::kernels::cuda {

inline constexpr int64_t kLongBag = kStretchRows;  // One with more rows is shared among threads.

// Writes one pack of one bag, unless that is long.
template <class P, class StoredPack, class T>
SPARSEFLUID_HOST_DEVICE void PoolShare(Matrix<const StoredPack> table, const Lookup<T>& lookup,
                                       int64_t thread) {
  const int64_t bag = thread / table.width;
  const int64_t lane = thread % table.width;
  const int64_t begin = lookup.bags.offsets[bag];
  const int64_t end = lookup.bags.offsets[bag + 1];
  if (lookup.bags.longest > kLongBag && end - begin > kLongBag) return;
  P sum{};
  for (int64_t i = begin; i < end; i += kRowsInFlight) {
    P packs[kRowsInFlight];
    for (int k = 0; k < kRowsInFlight; ++k) {
      packs[k] = PackOrZeros(table, i + k < end ? lookup.RowAt(i + k) : -1, lane);
    }
    for (int k = 0; k < kRowsInFlight; ++k) {
      if (lookup.weights != nullptr && i + k < end) packs[k] *= lookup.weights[i + k];
      sum += packs[k];
    }
  }
  const T weight = lookup.bags.template Weight<T>(bag);
  for (T& value : sum.values) value = begin == end ? lookup.if_empty : value * weight;
  reinterpret_cast<P*>(lookup.out)[thread] = sum;
}

}  // namespace sparsefluid::kernels::cuda
