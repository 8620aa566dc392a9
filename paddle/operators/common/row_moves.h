// Picking, joining and adding rows, for the ops that work on SelectedRows or by lists of rows.
#pragma once

#include <span>
#include <vector>

#include "paddle/framework/runtime/kernel_context.h"

namespace sparsefluid::operators {

// Row i is row `positions[i]` of `values`.
Tensor Pick(const KernelContext& c, const Tensor& values, const Tensor& positions);

// The reverse: row i of `values` goes to row `positions[i]` of `whole`, unless there is no such
// row. No row may be named twice.
void Put(const KernelContext& c, const Tensor& values, const Tensor& positions,
         const Tensor& whole);

// A list that was made on the host, on the kernel's place.
template <class T>
Tensor Placed(const KernelContext& c, const std::vector<T>& list) {
  Tensor placed = Tensor::FromVector(list);
  placed.MoveTo(c.place());
  return placed;
}

// The reverse of Stack: gives each gradient that is wanted its rows of `whole`.
void SetStackedGradients(std::span<Argument> gradients, const Tensor& whole);

// The rows of each part in turn. They must be alike in type and row size, and there must be one.
Tensor Stack(const KernelContext& c, const std::vector<Tensor>& parts);

// Gives each output in turn its count of the ids and values.
void SetSections(std::span<Argument> outputs, const Tensor& ids, const Tensor& values,
                 const std::vector<int64_t>& counts);

// A SelectedRows input, as the merging kernels take it.
template <class T>
kernels::SparseRows<T> SparseRowsOf(const Argument& input) {
  if (input.meta.has_no_rows()) return {};
  return {input.meta.rows->span<const int64_t>(), KernelContext::Values(input).data<T>()};
}

// Adds rows into a dense tensor. Their ids must have been checked.
template <class T>
void AddRowsInto(const KernelContext& c, const std::vector<kernels::SparseRows<T>>& parts,
                 const Tensor& dense, kernels::Decay<T> decay = {}) {
  c.kernels<T>().merge->UpdateRows(
      SpanOf(parts), kernels::Accumulate<T>{},
      {dense.data<T>(), {}, dense.dims()[0], dense.dims().row_size(), c.gate(), {}, decay});
}

// Fails the step unless every id of a SelectedRows input is a row of `whole`.
void CheckRowsOf(const KernelContext& c, const Argument& sparse, const Argument& whole);

// The distinct ids, ascending, and their sums.
template <class T>
SelectedRows Merged(const KernelContext& c, const std::vector<kernels::SparseRows<T>>& parts,
                    int64_t width) {
  const int64_t total = kernels::CountRows<T>(SpanOf(parts));
  const Tensor ids(c.place(), DType::kInt64, {total});
  const Tensor sums(c.place(), DTypeOf<T>(), {total, std::max<int64_t>(width, 0)});
  const int64_t count =
      c.kernels<T>().merge->Merge(SpanOf(parts), ids.data<int64_t>(), sums.matrix<T>());
  return {ids.SliceRows(0, count), sums.SliceRows(0, count)};
}

template <class T>
SelectedRows Merged(const KernelContext& c, const Argument& sparse) {
  return Merged<T>(c, {SparseRowsOf<T>(sparse)}, sparse.meta.dims.row_size());
}

}  // namespace sparsefluid::operators
