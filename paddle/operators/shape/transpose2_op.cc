#include <algorithm>
#include <numeric>

#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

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
  c.SetOutput("Out", order[0] == 0 ? x.WithDims(dims) : VarMeta{.dtype = x.dtype, .dims = dims});
}

// T need only be as large as an element.
template <class T>
void PermuteAs(const KernelContext& c, const Tensor& x, const Axes& order, const Tensor& out) {
  using Bits = typename kernels::PermuteAxes<T>::Bits;
  const int rank = x.dims().rank();
  kernels::PermuteAxes<T> task{reinterpret_cast<const Bits*>(x.raw()),
                               reinterpret_cast<Bits*>(out.raw()), rank};
  for (int axis = 0; axis < rank; ++axis) {
    task.sizes[axis] = out.dims()[axis];
    task.strides[axis] = x.dims().Product(order[axis] + 1, rank);
  }
  c.kernels<T>().dense->ForEachCell(task, out.dims().Product(0, rank - 1), out.dims().back(), 1);
}

void Permute(const KernelContext& c, const Tensor& x, const Axes& order, const Tensor& out) {
  if (out.numel() == 0) return;
  SizeOf(x.dtype()) == 4 ? PermuteAs<float>(c, x, order, out) : PermuteAs<double>(c, x, order, out);
}

struct TransposeKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const VarMeta& meta = c.Out("Out").meta;
    const DType wide = meta.dtype == DType::kBool ? DType::kInt32 : meta.dtype;
    const Tensor out(c.place(), wide, meta.dims);
    Permute(c, Cast(c, c.Values("X"), wide), OrderOf(c), out);
    c.Set("Out", Cast(c, out, meta.dtype));
  }
};

struct TransposeGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor& upstream = c.Values("Out@GRAD");
    Require(upstream.dtype() == c.Meta("X").dtype, c.In("Out@GRAD"), " must be ",
            c.Meta("X").dtype);
    const Axes order = OrderOf(c);
    Axes inverse(order.size());
    for (int32_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
    Permute(c, upstream, inverse, c.Allocate("X@GRAD"));
  }
};

}  // namespace

void RegisterTranspose2(OpRegistry& ops) {
  ops.Add("transpose2", "Puts the axes in another order.")
      .Input("X", "Of any type.", {.elements = Elements::kAny})
      .Output("Out", "Keeps the LoD if axis 0 stays first.")
      .Attr("axis", Axes(), "For each axis of Out, the axis of X that it is.")
      .Ignores({"data_format"})
      .IgnoresOutput("XShape")
      .PerSample()
      .Infer(InferTranspose)
      .KernelForAnyType<TransposeKernel>();
  ops.AddGradient("transpose2", {.of = {"X"}}).KernelForAnyType<TransposeGradKernel>();
}

}  // namespace sparsefluid::operators
