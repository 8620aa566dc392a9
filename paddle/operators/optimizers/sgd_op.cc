#include "paddle/operators/optimizers/optimizer.h"

namespace sparsefluid::operators {
namespace {

template <class T>
struct SgdKernel final : OptimizerKernel {
  void Apply(const KernelContext& c) const override {
    Update<T>(c, kernels::Sgd<T>{c.Values("LearningRate").data<T>()}, {});
  }
};

}  // namespace

void RegisterSgd(OpRegistry& ops) {
  AddOptimizer(ops, "sgd", "Param -= rate * Grad.", {}).FloatKernels<SgdKernel>();
  AddFusedOptimizer(ops, "sgd");
}

}  // namespace sparsefluid::operators
