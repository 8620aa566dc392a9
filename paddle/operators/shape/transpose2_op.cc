#include <algorithm>
#include <numeric>

#include "paddle/operators/common/windows.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

using Axes = std::vector<int32_t>;

Axes OrderOf(const OpContext& c) {
  const Dims& dims = c.Meta("X").dims;
  Axes order = c.Attr<Axes>("axis");
  for (int32_t& axis : order) axis = dims.Axis(axis);
  Axes each(dims.rank());
  std::iota(each.begin(), each.end(), 0);
  Require(std::is_permutation(order.begin(), order.end(), each.begin(), each.end()),
          "the permutation must name each axis of ", c.In("X"), " once; its shape is ", dims);
  return order;
}

void InferTranspose(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const Axes order = OrderOf(c);
  Dims dims;
  for (const int32_t axis : order) dims.Append(x.dims[axis]);
  c.SetOutput("Out", InShape(x, dims, order[0] == 0));
}

Window Permuted(const OpContext& c) {
  const Window x(c.Meta("X").dims);
  Window permuted = x;
  for (int to = 0; const int32_t from : OrderOf(c)) {
    permuted.sizes[to] = x.sizes[from];
    permuted.strides[to++] = x.strides[from];
  }
  return permuted;
}

struct TransposeKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", ReadWindow(c, c.Values("X"), Permuted(c)));
  }
};

struct TransposeGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    WriteWindow(c, UpstreamOf(c, "X"), Permuted(c), c.Allocate("X@GRAD"));
  }
};

BatchRule TransposeBatchRule(const OpDesc& op, const Dims& x) {
  return {.moves_first_axis = x.Axis(AttrOf<Axes>(op, "axis").at(0)) != 0};
}

}  // namespace

void RegisterTranspose2(OpRegistry& ops) {
  ops.Add("transpose2", "Puts the axes in another order.")
      .Input("X", "Of any type.", {.elements = Elements::kAny})
      .Output("Out", "Keeps the LoD if axis 0 stays first.")
      .Attr("axis", Axes(), "For each axis of Out, the axis of X that it is.")
      .Ignores({"data_format"})
      .IgnoresOutput("XShape")
      .Batch(TransposeBatchRule)
      .Replayable()
      .Infer(InferTranspose)
      .KernelForAnyType<TransposeKernel>();
  ops.AddGradient("transpose2", {.of = {"X"}}).KernelForAnyType<TransposeGradKernel>();
}

}  // namespace sparsefluid::operators
