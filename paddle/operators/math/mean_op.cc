#include <algorithm>

#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void InferMean(InferContext& c) { c.SetOutput("Out", {.dtype = c.Meta("X").dtype, .dims = {1}}); }

double ShareOfEach(const KernelContext& c) {
  return 1 / static_cast<double>(std::max<int64_t>(c.Meta("X").dims.numel(), 1));
}

template <class T>
struct MeanKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    c.Set("Out", math.Scale(math.Total(c.Values("X")), ShareOfEach(c)));
  }
};

template <class T>
struct MeanGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor each = math.Scale(c.Values("Out@GRAD"), ShareOfEach(c));
    c.Set("X@GRAD", math.Expand(each, {c.Meta("X").dims.numel()}));
  }
};

}  // namespace

void RegisterMean(OpRegistry& ops) {
  ops.Add("mean", "The mean of all elements; 0 if there are none.")
      .Input("X", "Of any shape.")
      .Output("Out", "Of shape [1].")
      .Batch({.kind = BatchRule::kMean})
      .Chainable()
      .Infer(InferMean)
      .FloatKernels<MeanKernel>();
  ops.AddGradient("mean", {.of = {"X"}}).FloatKernels<MeanGradKernel>();
}

}  // namespace sparsefluid::operators
