#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

int ConcatAxis(const OpContext& c) { return c.Meta("X").dims.Axis(c.Attr<int32_t>("axis")); }

void InferConcat(InferContext& c) {
  const Argument& first = c.In("X");
  const int axis = ConcatAxis(c);
  Dims dims = first.meta.dims.With(axis, 0);
  for (const Argument& x : c.Inputs("X")) {
    const Dims& part = x.meta.dims;
    RequireSameType(x, first);
    Require(dims.With(axis, kUnknown).Fits(part), x, " has shape ", part, ", but ", first,
            " has shape ", first.meta.dims, ", and they may differ only along axis ", axis);
    dims[axis] =
        dims[axis] == kUnknown || part[axis] == kUnknown ? kUnknown : dims[axis] + part[axis];
  }
  c.SetOutput("Out", InShape(first.meta, dims, axis > 0));
}

void InferStack(InferContext& c) {
  const Argument& first = c.In("X");
  for (const Argument& x : c.Inputs("X")) {
    RequireSameType(x, first);
    RequireSameShape(x, first);
  }
  Dims dims = first.meta.dims;
  dims.Append(std::ssize(c.Inputs("X")));
  const int axis = dims.Axis(c.Attr<int32_t>("axis"));
  std::rotate(&dims[axis], &dims[dims.rank() - 1], &dims[0] + dims.rank());
  c.SetOutput("Y", InShape(first.meta, dims, axis > 0));
}

// The two kernels also serve `stack`, since a new axis of size 1 moves no number.
struct ConcatKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    Argument& out = c.Out(Key(c.schema().outputs[0].name));
    const int axis = out.meta.dims.Axis(c.Attr<int32_t>("axis"));
    const RawRows whole = c.Allocate(out).raw_rows(axis);
    std::vector<kernels::ColumnCopy> copies;
    int64_t offset = 0;
    for (const Argument& x : c.Inputs("X")) {
      const ConstRawRows part = c.Values(x).raw_rows(axis);
      copies.push_back({part, kernels::FromColumn(whole, offset), part.width});
      offset += part.width;
    }
    c.Launch([rows = &c.row_kernels(), copies = std::move(copies)] {
      rows->CopyColumns(SpanOf(copies));
    });
  }
};

struct ConcatGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor& upstream = UpstreamOf(c, "X", Key(c.schema().inputs.back().name));
    const int axis = upstream.dims().Axis(c.Attr<int32_t>("axis"));
    if (axis == 0) {
      Dims stacked = c.Meta("X").dims.With(0, 0);
      for (const Argument& x : c.Inputs("X")) stacked[0] += x.meta.dims[0];
      return SetStackedGradients(c.Outputs("X@GRAD"), upstream.Reshaped(stacked));
    }
    std::vector<kernels::ColumnCopy> copies;
    int64_t offset = 0;
    for (Argument& grad : c.Outputs("X@GRAD")) {
      const Dims& dims = grad.meta.dims;
      const int64_t bytes = dims.Product(axis, dims.rank()) * SizeOf(upstream.dtype());
      if (grad.wanted()) {
        copies.push_back({kernels::FromColumn(upstream.raw_rows(axis), offset),
                          c.Allocate(grad).raw_rows(axis), bytes});
      }
      offset += bytes;
    }
    c.row_kernels().CopyColumns(SpanOf(copies));
  }
};

BatchRule ConcatBatchRule(const OpDesc& op, const Dims& first) {
  return {.stacks_inputs = first.Axis(AttrOf<int32_t>(op, "axis")) == 0};
}

}  // namespace

void RegisterConcat(OpRegistry& ops) {
  ops.Add("concat", "Joins tensors along an axis.")
      .Input("X", "Of one type, and of one shape but for that axis.",
             {.elements = Elements::kAny, .list = true})
      .Output("Out", "Keeps the first input's LoD, unless the axis is 0.")
      .Attr("axis", int32_t{0}, "The axis to join along; a negative one counts from the end.")
      .Batch(ConcatBatchRule)
      .Replayable()
      .Infer(InferConcat)
      .KernelForAnyType<ConcatKernel>();
  ops.AddGradient("concat", {.of = {"X"}}).KernelForAnyType<ConcatGradKernel>();

  ops.Add("stack", "Joins tensors along a new axis.")
      .Input("X", "Of one type and shape.", {.elements = Elements::kAny, .list = true})
      .Output("Y", "Keeps the first input's LoD, unless the axis is 0.")
      .Attr("axis", int32_t{0}, "The new axis of Y; a negative one counts from the end.")
      .PerSample()
      .Replayable()
      .Infer(InferStack)
      .KernelForAnyType<ConcatKernel>();
  ops.AddGradient("stack", {.of = {"X"}}).KernelForAnyType<ConcatGradKernel>();
}

}  // namespace sparsefluid::operators
