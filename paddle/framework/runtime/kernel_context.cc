#include "paddle/framework/runtime/kernel_context.h"

namespace sparsefluid {
namespace {

// An input with no rows may have no width either, and then neither has what comes from it.
Dims WithRowCount(Dims dims, int64_t count) {
  for (int axis = 1; axis < dims.rank(); ++axis) dims[axis] = std::max<int64_t>(dims[axis], 0);
  return dims.With(0, count);
}

LoD LoDOf(const VarMeta& meta) {
  LoD lod = meta.lod != nullptr ? *meta.lod : LoD();
  while (lod.depth() > meta.lod_level) lod = lod.WithoutInnermost();
  return lod;
}

}  // namespace

Dims ValueDims(const VarMeta& meta) {
  return meta.is_sparse() ? WithRowCount(meta.dims, meta.row_count()) : meta.dims;
}

const Tensor& KernelContext::Values(const Argument& input) {
  if (const SelectedRows* sparse = input.held.selected_rows()) return sparse->value;
  const LoDTensor* dense = input.variable->tensor();
  Require(dense != nullptr, input, " is a table, which has no tensor of values");
  return *dense;
}

Tensor KernelContext::Ids(const Argument& input) const {
  if (input.meta.is_sparse()) return *input.meta.rows;
  const Tensor& ids = Values(input);
  if (ids.dtype() != DType::kInt32) return ids.Reinterpreted(DType::kInt64);
  Tensor wide(place(), DType::kInt64, ids.dims());
  row_kernels().Widen(ids.span<const int32_t>(), wide.data<int64_t>());
  return wide;
}

void KernelContext::CheckIds(Span<const Argument> sources, Span<const int64_t> ids,
                             kernels::Padding padding, const int64_t* rows,
                             IdCheck::Meaning meaning, const Argument& container,
                             int64_t limit) const {
  const IdCheck check{&frame_.op, sources, meaning, &container, limit};
  Launch([=, step = &step_] {
    step->backend().rows->CheckRange(ids, padding, rows, limit, step->Watch(check));
  });
}

void KernelContext::Set(Argument& output, const Tensor& values) {
  const VarMeta& meta = output.meta;
  if (meta.is_sparse()) return SetRows(output, *meta.rows, values);
  output.held = LoDTensor(values.Reshaped(meta.dims), LoDOf(meta));
}

void KernelContext::SetShapeOnly(Argument& output) {
  output.held =
      LoDTensor(Tensor::ShapeOnly(output.meta.dtype, output.meta.dims), LoDOf(output.meta));
}

void KernelContext::SetRows(Argument& output, const Tensor& rows, const Tensor& values) {
  const Dims& dims = output.meta.dims;
  output.held = SelectedRows{rows.Reshaped({rows.numel()}),
                             values.Reshaped(WithRowCount(dims, rows.numel())), dims[0]};
}

Tensor KernelContext::Allocate(Argument& output) const {
  Tensor values(place(), output.meta.dtype, ValueDims(output.meta));
  Set(output, values);
  return values;
}

Tensor& KernelContext::Updated(Key slot) const {
  const std::string& source =
      frame_.schema.outputs[IndexOf(frame_.schema.outputs, slot)].rules.updates;
  const Variable* from = In(Key(source)).variable;
  Variable* to = Out(slot).variable;
  if (to != from) *to = *from;
  to->tensor()->MakeExclusive();
  return *to->tensor();
}

}  // namespace sparsefluid
