#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

kernels::Clip ClipOf(const OpContext& c) { return {c.Attr<double>("min"), c.Attr<double>("max")}; }

void Infer(InferContext& c) {
  const auto [low, high] = ClipOf(c);
  Require(low <= high, "min is ", low, ", but max is ", high);
  InferLikeX(c);
}

template <class T>
struct ClipKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", TensorMath<T>(c).Map(ClipOf(c), c.Values("X")));
  }
};

template <class T>
struct ClipGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const kernels::ClipGrad formula{ClipOf(c)};
    c.Set("X@GRAD", TensorMath<T>(c).Zip(formula, c.Values("X"), c.Values("Out@GRAD")));
  }
};

}  // namespace

void RegisterClip(OpRegistry& ops) {
  ops.Add("clip", "X, held between two bounds. Only what is strictly between them has a gradient.")
      .Input("X", "")
      .Output("Out", "")
      .Attr("min", -HUGE_VAL, "")
      .Attr("max", HUGE_VAL, "")
      .Infer(Infer)
      .FloatKernels<ClipKernel>();
  ops.AddGradient("clip", {.of = {"X"}, .reads = {"X"}}).FloatKernels<ClipGradKernel>();
}

}  // namespace sparsefluid::operators
