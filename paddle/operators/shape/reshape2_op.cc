#include <algorithm>

#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

Dims ResolveShape(const Argument& x, const Dims& shape) {
  const Dims& from = x.meta.dims;
  Require(shape.rank() > 0 && std::count(shape.begin(), shape.end(), kUnknown) <= 1,
          "shape must have at least one size and at most one -1, but is ", shape);
  // A copied size is on both sides, so leaving it out lets the rest be checked while it is unknown.
  Dims to = shape;
  Dims from_rest = from;
  Dims to_rest = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == kUnknown) to_rest[axis] = 1;
    if (shape[axis] != 0) continue;
    Require(axis < from.rank(), "the 0 in shape ", shape, " has no size to copy from ", from);
    to[axis] = from[axis];
    from_rest[axis] = to_rest[axis] = 1;
  }
  const int64_t count = from_rest.numel();
  if (count == kUnknown) return to;
  const auto* open = std::find(shape.begin(), shape.end(), kUnknown);
  Require(open != shape.end() ? count % to_rest.numel() == 0 : count == to_rest.numel(), x,
          " of shape ", from, " cannot become ", shape);
  if (open != shape.end()) to[static_cast<int>(open - shape.begin())] = count / to_rest.numel();
  return to;
}

void InferReshape(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const Dims dims = ResolveShape(c.In("X"), Dims(c.Attr<std::vector<int32_t>>("shape")));
  const bool keeps_rows = dims[0] == x.dims[0] && SizesFit(dims.row_size(), x.dims.row_size());
  c.SetOutput("Out", keeps_rows ? x.WithDims(dims) : VarMeta{.dtype = x.dtype, .dims = dims});
  if (c.OutputCount("XShape") == 0) return;
  Dims record = {0};
  for (const int64_t size : x.dims) record.Append(size);
  c.SetOutput("XShape", {.dtype = x.dtype, .dims = record});
}

struct ReshapeKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", c.Values("X"));
    if (c.Wants("XShape")) c.Allocate("XShape");
  }
};

}  // namespace

void RegisterReshape2(OpRegistry& ops) {
  ops.Add("reshape2", "The same values in another shape, without a copy.")
      .Input("X", "Of any type.", {.elements = Elements::kAny})
      .Output("Out", "Keeps X's LoD if it keeps X's rows.")
      .Output("XShape", "Empty, of shape 0 followed by X's.", {.optional = true})
      .Attr("shape", std::vector<int32_t>(),
            "A 0 copies X's size there, and one -1 takes what is left.")
      .PerSample()
      .Replayable()
      .Infer(InferReshape)
      .KernelForAnyType<ReshapeKernel>();
  ops.AddGradient("reshape2", {.of = {"X"}}).KernelForAnyType<SameValuesGradKernel>();
}

}  // namespace sparsefluid::operators
