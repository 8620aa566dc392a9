// One thread's share of a gather: a pack of each of several rows, all loaded before any is stored.
#pragma once

#include "paddle/base/halves.h"
#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/math/ids.h"

namespace sparsefluid::kernels::cuda {

inline constexpr int kRowsInFlight = 4;

inline int64_t GatherThreads(int64_t rows, int64_t lanes) {
  return CeilDiv(rows, kRowsInFlight) * lanes;
}

// Loads a pack of stored numbers, and returns those that are computed with.
template <class Stored, int Count>
SPARSEFLUID_HOST_DEVICE auto PackOrZeros(Matrix<const Pack<Stored, Count>> table, int64_t row,
                                         int64_t lane) {
  const auto stored = InRange(row, table.rows) ? table.row(row)[lane] : Pack<Stored, Count>{};
  Pack<DecodedType<Stored>, Count> pack;
  for (int k = 0; k < Count; ++k) pack.values[k] = Decoded(stored.values[k]);
  return pack;
}

// With no data in `rows`, the table's rows in turn.
template <class StoredPack, class P>
SPARSEFLUID_HOST_DEVICE void GatherShare(Matrix<const StoredPack> table, Span<const int64_t> rows,
                                         P* out, int64_t thread) {
  const int64_t stride = CeilDiv(rows.size, kRowsInFlight);
  const int64_t first = thread / table.width;
  const int64_t lane = thread % table.width;
  P packs[kRowsInFlight];
  for (int k = 0; k < kRowsInFlight; ++k) {
    const int64_t i = first + k * stride;
    packs[k] = PackOrZeros(table, i >= rows.size ? -1 : (rows.data != nullptr ? rows[i] : i), lane);
  }
  for (int k = 0; k < kRowsInFlight; ++k) {
    const int64_t i = first + k * stride;
    if (i < rows.size) out[i * table.width + lane] = packs[k];
  }
}

}  // namespace sparsefluid::kernels::cuda
