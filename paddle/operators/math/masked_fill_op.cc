#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// The mask's shape at X's rank.
Dims MaskDims(const OpContext& c) {
  const Dims& x = c.Meta("X").dims;
  const Dims& mask = c.Meta("Mask").dims;
  bool fits = mask.rank() <= x.rank();
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int own = axis + mask.rank() - x.rank();
    dims.Append(own < 0 ? 1 : mask[own]);
    fits = fits && (dims[axis] == 1 || SizesFit(dims[axis], x[axis]));
  }
  Require(fits, c.In("Mask"), " has shape ", mask, ", which does not broadcast to that of ",
          c.In("X"), ", ", x);
  return dims;
}

void InferMaskedFill(InferContext& c) {
  MaskDims(c);
  InferLikeX(c);
}

template <class T>
Tensor Filled(const KernelContext& c, const Tensor& x, double value) {
  const Tensor mask = Cast(c, c.Values("Mask"), DTypeOf<T>()).Reshaped(MaskDims(c));
  return TensorMath<T>(c).Zip(kernels::FillWhere{value}, x, mask);
}

template <class T>
struct MaskedFillKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", Filled<T>(c, c.Values("X"), c.Attr<double>("value")));
  }
};

template <class T>
struct MaskedFillGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("X@GRAD", Filled<T>(c, c.Values("Out@GRAD"), 0));
  }
};

}  // namespace

void RegisterMaskedFill(OpRegistry& ops) {
  ops.Add("masked_fill", "X, with `value` wherever Mask is not zero.")
      .Input("X", "Of any shape.")
      .Input("Mask", "Of any type. It is broadcast to X's shape as in NumPy, and gets no gradient.",
             {.elements = Elements::kAny})
      .Output("Out", "Of X's shape and LoD.")
      .Attr("value", 0.0, "It may be infinite.")
      .PerSample()
      .Chainable()
      .Infer(InferMaskedFill)
      .FloatKernels<MaskedFillKernel>();
  ops.AddGradient("masked_fill", {.of = {"X"}, .reads = {"Mask"}})
      .FloatKernels<MaskedFillGradKernel>();
}

}  // namespace sparsefluid::operators
