#include "paddle/operators/optimizers/optimizer.h"

namespace sparsefluid::operators {
namespace {

constexpr WeightState kMoment{"Moment", "MomentOut", "moment"};

template <class T>
struct AdagradKernel final : OptimizerKernel {
  void Compute(KernelContext& c) const override {
    const kernels::Adagrad<T> rule{c.Values("LearningRate").data<T>(),
                                   static_cast<T>(c.Attr<double>("epsilon"))};
    Update<T>(c, rule, {kMoment}, {.initial_state = c.Attr<double>("initial_accumulator_value")});
  }
};

}  // namespace

void RegisterAdagrad(OpRegistry& ops) {
  AddOptimizer(ops, "adagrad", "Moment += Grad^2; Param -= rate * Grad / (sqrt(Moment) + epsilon).",
               {kMoment})
      .Attr("epsilon", 1e-6, "")
      .Attr("initial_accumulator_value", 0.0, "Where a table's moments start.")
      .FloatKernels<AdagradKernel>();
  AddFusedOptimizer(ops, "adagrad");
}

}  // namespace sparsefluid::operators
