#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// `Gradient` is a formula of the output and the output's gradient.
template <class Formula, class Gradient>
struct Activation {
  template <class T>
  struct Kernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      c.Set("Out", TensorMath<T>(c).Map(Formula{}, c.Values("X")));
    }
  };

  template <class T>
  struct GradKernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      c.Set("X@GRAD", TensorMath<T>(c).Zip(Gradient{}, c.Values("Out"), c.Values("Out@GRAD")));
    }
  };

  static void Register(OpRegistry& ops, const char* type, const char* doc) {
    ops.Add(type, doc)
        .Input("X", "")
        .Output("Out", "")
        .Infer(InferLikeX)
        .template FloatKernels<Kernel>();
    ops.AddGradient(type, {.of = {"X"}, .reads = {"Out"}}).template FloatKernels<GradKernel>();
  }
};

}  // namespace

void RegisterActivationOps(OpRegistry& ops) {
  Activation<kernels::Relu, kernels::ReluGrad>::Register(ops, "relu", "max(X, 0).");
  Activation<kernels::Sigmoid, kernels::SigmoidGrad>::Register(ops, "sigmoid",
                                                               "1 / (1 + exp(-X)).");
}

}  // namespace sparsefluid::operators
