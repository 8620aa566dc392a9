#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// X's shape with one entry for each distribution.
Dims Collapsed(const OpContext& c) {
  const Dims& dims = c.Meta("X").dims;
  return dims.With(dims.Axis(c.Attr<int32_t>("axis")), 1);
}

void Infer(InferContext& c) {
  Collapsed(c);
  InferLikeX(c);
}

template <class T>
struct SoftmaxKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor& x = c.Values("X");
    // Less the largest, nothing overflows, and the sum is at least 1.
    const Tensor largest = math.Reduce(x, Collapsed(c), kernels::Larger{});
    const Tensor odds = math.Zip(kernels::ExpOfDifference{}, x, largest);
    c.Set("Out", math.Zip(kernels::DivideByAtLeastOne{}, odds, math.Reduce(odds, Collapsed(c))));
  }
};

template <class T>
struct SoftmaxGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor& out = c.Values("Out");
    const Tensor& grad = c.Values("Out@GRAD");
    const Tensor expected = math.Reduce(math.Multiply(out, grad), Collapsed(c));
    c.Set("X@GRAD", math.Multiply(out, math.Zip(kernels::Subtract{}, grad, expected)));
  }
};

}  // namespace

void RegisterSoftmax(OpRegistry& ops) {
  ops.Add("softmax", "exp(X), divided by its sum along an axis.")
      .Input("X", "")
      .Output("Out", "")
      .Attr("axis", int32_t{-1}, "")
      .Ignores({"is_test", "data_format"})
      .Infer(Infer)
      .FloatKernels<SoftmaxKernel>();
  ops.AddGradient("softmax", {.of = {"X"}, .reads = {"Out"}}).FloatKernels<SoftmaxGradKernel>();
}

}  // namespace sparsefluid::operators
