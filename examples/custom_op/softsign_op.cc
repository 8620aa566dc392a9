// An op of one's own, with its gradient, for the CPU.
#include <cmath>

#include "paddle/framework/op_library.h"
#include "paddle/operators/op.h"

namespace {

using sparsefluid::DeviceKind, sparsefluid::DTypeOf, sparsefluid::InferContext,
    sparsefluid::KernelContext, sparsefluid::OpKernel, sparsefluid::OpSchema;

// Runs when the program is built, and again when it runs.
void Infer(InferContext& c) {
  sparsefluid::Require(c.Attr<double>("softness") > 0, "softness must be positive");
  c.SetOutput("Out", c.Meta("X"));
}

template <class T>
struct SoftsignKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto softness = static_cast<T>(c.Attr<double>("softness"));
    const auto x = c.Values("X").span<const T>();
    T* const out = c.Allocate("Out").data<T>();
    for (int64_t i = 0; i < x.size; ++i) out[i] = x[i] / (softness + std::abs(x[i]));
  }
};

template <class T>
struct SoftsignGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto softness = static_cast<T>(c.Attr<double>("softness"));
    const auto x = c.Values("X").span<const T>();
    const T* const upstream = c.Values("Out@GRAD").data<const T>();
    T* const grad = c.Allocate("X@GRAD").data<T>();
    for (int64_t i = 0; i < x.size; ++i) {
      const T divisor = softness + std::abs(x[i]);
      grad[i] = upstream[i] * softness / (divisor * divisor);
    }
  }
};

template <template <class> class Kernel>
void AddCpuKernels(OpSchema& schema) {
  schema.Kernel(DeviceKind::kCpu, DTypeOf<float>(), std::make_shared<Kernel<float>>())
      .Kernel(DeviceKind::kCpu, DTypeOf<double>(), std::make_shared<Kernel<double>>());
}

}  // namespace

void RegisterSparsefluidOps(sparsefluid::OpRegistry& ops) {
  AddCpuKernels<SoftsignKernel>(ops.Add("softsign", "X / (softness + |X|).")
                                    .Input("X", "")
                                    .Output("Out", "Like X.")
                                    .Attr("softness", 1.0, "The X at which Out is a half.")
                                    .Infer(Infer));
  AddCpuKernels<SoftsignGradKernel>(ops.AddGradient("softsign", {.of = {"X"}, .reads = {"X"}}));
}
