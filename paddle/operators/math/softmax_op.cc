#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

int SoftmaxAxis(const OpContext& c) { return c.Meta("X").dims.Axis(c.Attr<int32_t>("axis")); }

void InferSoftmax(InferContext& c) {
  SoftmaxAxis(c);
  InferLikeX(c);
}

template <class T>
struct SoftmaxKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", Softmax<T>(c, c.Values("X"), SoftmaxAxis(c)).Probabilities());
  }
};

template <class T>
struct SoftmaxGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor& out = c.Values("Out");
    const Tensor& grad = c.Values("Out@GRAD");
    const Tensor expected =
        math.Reduce(math.Multiply(out, grad), out.dims().With(SoftmaxAxis(c), 1));
    c.Set("X@GRAD", math.Multiply(out, math.Subtract(grad, expected)));
  }
};

}  // namespace

void RegisterSoftmax(OpRegistry& ops) {
  ops.Add("softmax", "exp(X), divided by its sum along an axis.")
      .Input("X", "The scores.")
      .Output("Out", "Of X's shape and LoD.")
      .Attr("axis", int32_t{-1}, "The axis whose numbers add up to 1.")
      .Ignores({"is_test", "data_format"})
      .PerSample()
      .Replayable()
      .Infer(InferSoftmax)
      .FloatKernels<SoftmaxKernel>();
  ops.AddGradient("softmax", {.of = {"X"}, .reads = {"Out"}}).FloatKernels<SoftmaxGradKernel>();
}

}  // namespace sparsefluid::operators
