#include <array>

#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

using AxisFlags = std::array<bool, Dims::kMaxRank>;

AxisFlags SummedAxes(const OpContext& c) {
  const auto& axes = c.Attr<std::vector<int32_t>>("dim");
  AxisFlags summed{};
  if (c.Attr<bool>("reduce_all") || axes.empty()) {
    summed.fill(true);
  } else {
    for (const int32_t axis : axes) summed[c.Meta("X").dims.Axis(axis)] = true;
  }
  return summed;
}

Dims ResultDims(const OpContext& c, bool keep_dim) {
  const Dims& x = c.Meta("X").dims;
  const AxisFlags summed = SummedAxes(c);
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!summed[axis] || keep_dim) dims.Append(summed[axis] ? 1 : x[axis]);
  }
  return dims.rank() > 0 ? dims : Dims{1};
}

void Infer(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const Dims dims = ResultDims(c, c.Attr<bool>("keep_dim"));
  c.SetOutput("Out", SummedAxes(c)[0] ? VarMeta{.dtype = x.dtype, .dims = dims} : x.WithDims(dims));
}

template <class T>
struct ReduceSumKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", TensorMath<T>(c).Reduce(c.Values("X"), ResultDims(c, /*keep_dim=*/true)));
  }
};

template <class T>
struct ReduceSumGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor grad = c.Values("Out@GRAD").Reshaped(ResultDims(c, /*keep_dim=*/true));
    c.Set("X@GRAD", TensorMath<T>(c).Expand(grad, c.Meta("X").dims));
  }
};

}  // namespace

void RegisterReduceSum(OpRegistry& ops) {
  ops.Add("reduce_sum", "Sums over some axes.")
      .Input("X", "")
      .Output("Out", "Of shape [1] if no axis is left. Keeps X's LoD if it keeps axis 0.")
      .Attr("dim", std::vector<int32_t>{0}, "The axes.")
      .Attr("keep_dim", false, "Keeps them, with size 1.")
      .Attr("reduce_all", false, "Sums over every axis, whatever `dim` says.")
      .Infer(Infer)
      .FloatKernels<ReduceSumKernel>();
  ops.AddGradient("reduce_sum", {.of = {"X"}}).FloatKernels<ReduceSumGradKernel>();
}

}  // namespace sparsefluid::operators
