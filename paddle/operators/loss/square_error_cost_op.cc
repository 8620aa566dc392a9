#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// No broadcasting: [n, 1] against [n] would quietly compare every pair.
void InferSquareErrorCost(InferContext& c) {
  RequireSameShape(c.In("X"), c.In("Y"));
  InferLikeX(c);
}

template <class T>
struct SquareErrorKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", TensorMath<T>(c).Zip(kernels::SquaredDifference{}, c.Values("X"), c.Values("Y")));
  }
};

template <class T>
struct SquareErrorGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor error = math.Zip(kernels::Subtract{}, c.Values("X"), c.Values("Y"));
    const Tensor half = math.Multiply(error, c.Values("Out@GRAD"));
    if (c.Wants("X@GRAD")) c.Set("X@GRAD", math.Scale(half, 2));
    if (c.Wants("Y@GRAD")) c.Set("Y@GRAD", math.Scale(half, -2));
  }
};

}  // namespace

void RegisterSquareErrorCost(OpRegistry& ops) {
  ops.Add("square_error_cost", "(X - Y) squared, element by element.")
      .Input("X", "The predictions.")
      .Input("Y", "Of X's shape.")
      .Output("Out", "Of X's shape.")
      .PerSample()
      .Chainable()
      .Infer(InferSquareErrorCost)
      .FloatKernels<SquareErrorKernel>();
  ops.AddGradient("square_error_cost", {.of = {"X", "Y"}, .reads = {"X", "Y"}})
      .FloatKernels<SquareErrorGradKernel>();
}

}  // namespace sparsefluid::operators
