#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void InferSumAndSquares(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  c.SetOutput("Out", x.WithDims(x.dims.With(1, 2)));
}

template <class T>
kernels::Stacks<T> StacksOf(const KernelContext& c) {
  const Tensor& x = c.Values("X");
  return {x.data<T>(), x.dims()[1], x.dims()[2]};
}

template <class T>
struct SumAndSquaresKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const kernels::SumAndSquares<T> task{StacksOf<T>(c), c.Allocate(c.Out("Out")).data<T>()};
    LaunchOnCells<T>(c, task, c.Meta("X").dims[0], task.x.width, 1 + task.x.height);
  }
};

template <class T>
struct SumAndSquaresGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const kernels::SumAndSquaresGrad<T> task{StacksOf<T>(c), c.Values("Out@GRAD").data<T>(),
                                             c.Allocate(c.Out("X@GRAD")).data<T>()};
    LaunchOnCells<T>(c, task, c.Meta("X").dims[0], task.x.width, 1 + task.x.height);
  }
};

}  // namespace

void RegisterSumAndSquares(OpRegistry& ops) {
  ops.Add("sum_and_squares",
          "Adds up each sample's fields, and their squares: a factorization machine's inner loop.")
      .Input("X", "[samples, fields, width].", {.rank = 3})
      .Output("Out", "[samples, 2, width]: the sum, and then the sum of squares.")
      .PerSample()
      .Replayable()
      .Infer(InferSumAndSquares)
      .FloatKernels<SumAndSquaresKernel>();
  ops.AddGradient("sum_and_squares", {.of = {"X"}, .reads = {"X"}})
      .FloatKernels<SumAndSquaresGradKernel>();
}

}  // namespace sparsefluid::operators
