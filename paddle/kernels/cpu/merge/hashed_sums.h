// Adds up the rows of each id without sorting. The ids are dealt into groups by hash, each small
// enough that one thread finds its repeats in the L1 cache. The rows of an id are added in the
// order of the batch, so the sums have the bits that a stable sort would give.
#pragma once

#include "paddle/base/function_ref.h"
#include "paddle/kernels/merge_kernels.h"

namespace sparsefluid::kernels::cpu {

// Distinct ids, in no order. rows[i] is the sum for ids[i], and may be a row of the input.
template <class T>
struct Sums {
  Span<const int64_t> ids;
  const T* const* rows;
};

// Calls `visit` with the ids in [0, limit), a group at a time, and skips other ids. No id is in two
// groups. A large batch is visited from several threads, each of which lends `visit` a spare row.
// All memory is taken before the first call, since an update that has begun must not run out.
template <class T>
void ForEachGroupOfSums(SparseParts<T> parts, int64_t limit, int64_t width,
                        FunctionRef<void(Sums<T>, T* spare_row)> visit);

// Adds each row into the row of `sums` that its id numbers, if there is one, on this thread.
template <class T>
void AddInPlace(SparseRows<T> part, Matrix<T> sums);

}  // namespace sparsefluid::kernels::cpu
