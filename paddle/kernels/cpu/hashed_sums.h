// Adds up the rows of each id without sorting: a hash table gives each distinct id a cell, and its
// rows are added there in the order of the batch. That is quicker than the sort if ids repeat and
// the cells fit in the cache, and it gives the same bits.
#pragma once

#include "paddle/base/function_ref.h"
#include "paddle/kernels/cpu/sorted_rows.h"
#include "paddle/kernels/merge_kernels.h"

namespace sparsefluid::kernels::cpu {

// As in TableKernels.
int64_t NumberDistinct(Span<const int64_t> ids, Padding padding, int64_t* numbers,
                       int64_t* distinct);

// Adds each row into the row of `sums` that its id numbers, if there is one, on this thread.
template <class T>
void AddInPlace(SparseRows<T> part, Matrix<T> sums);

// Judges from the batch's size and a sample of its ids.
template <class T>
bool SuitsHashedSums(SparseParts<T> parts, int64_t width);

// Divides the rows of `target` among threads. Each calls `visit` with the distinct ids that name
// its rows, and their sums, in no order.
template <class T>
void ForEachHashedShare(SparseParts<T> parts, const UpdateTarget<T>& target,
                        FunctionRef<void(Span<const Entry>)> visit);

}  // namespace sparsefluid::kernels::cpu
