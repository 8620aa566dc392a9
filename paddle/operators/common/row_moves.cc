#include "paddle/operators/common/row_moves.h"

#include "paddle/kernels/dense_kernels.h"

namespace sparsefluid::operators {

Tensor Pick(const KernelContext& c, const Tensor& values, const Tensor& positions) {
  Tensor out(c.place(), values.dtype(), values.dims().With(0, positions.numel()));
  if (out.numel() == 0) return out;
  c.row_kernels().Gather(values.raw_rows(), positions.span<const int64_t>(), out.raw_rows());
  return out;
}

void Put(const KernelContext& c, const Tensor& values, const Tensor& positions,
         const Tensor& whole) {
  if (values.numel() == 0) return;
  const kernels::CopyToRows task{values.raw(),    positions.data<int64_t>(), whole.raw(),
                                 whole.dims()[0], whole.dims().row_size(),   SizeOf(whole.dtype())};
  c.kernels<float>().dense->ForEachCell(task, positions.numel(), task.width, 1);
}

void SetStackedGradients(std::span<Argument> gradients, const Tensor& whole) {
  for (int64_t begin = 0; Argument & gradient : gradients) {
    const int64_t end = begin + gradient.meta.dims[0];
    if (gradient.wanted()) KernelContext::Set(gradient, whole.SliceRows(begin, end));
    begin = end;
  }
}

Tensor Stack(const KernelContext& c, const std::vector<Tensor>& parts) {
  if (parts.size() == 1) return parts[0];
  int64_t rows = 0;
  for (const Tensor& part : parts) rows += part.dims()[0];
  Tensor stacked(c.place(), parts[0].dtype(), parts[0].dims().With(0, rows));
  std::byte* next = stacked.raw();
  for (const Tensor& part : parts) {
    CopyBytes(c.place(), next, c.place(), part.raw(), part.bytes());
    next += part.bytes();
  }
  return stacked;
}

void SetSections(std::span<Argument> outputs, const Tensor& ids, const Tensor& values,
                 const std::vector<int64_t>& counts) {
  int64_t begin = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    const int64_t end = begin + counts[i];
    KernelContext::SetRows(outputs[i], ids.SliceRows(begin, end), values.SliceRows(begin, end));
    begin = end;
  }
}

void CheckRowsOf(const KernelContext& c, const Argument& sparse, const Argument& whole) {
  const Span<const int64_t> ids = sparse.meta.rows->span<const int64_t>();
  c.CheckIds(JustOne(sparse), ids, {}, ids.data, IdCheck::kRowOf, whole, whole.meta.dims[0]);
}

}  // namespace sparsefluid::operators
