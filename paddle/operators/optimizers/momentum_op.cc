#include "paddle/operators/optimizers/optimizer.h"

namespace sparsefluid::operators {
namespace {

constexpr WeightState kVelocity{"Velocity", "VelocityOut", "velocity"};

template <class T>
struct MomentumKernel final : OptimizerKernel {
  std::vector<WeightState> states() const override { return {kVelocity}; }
  void Apply(const KernelContext& c) const override {
    const kernels::Momentum<T> rule{c.Values("LearningRate").data<T>(),
                                    static_cast<T>(c.Attr<double>("mu")),
                                    c.Attr<bool>("use_nesterov")};
    Update<T>(c, rule, {kVelocity}, {.every_row = true});
  }
};

}  // namespace

void RegisterMomentum(OpRegistry& ops) {
  AddOptimizer(
      ops, "momentum",
      "Velocity = mu * Velocity + Grad; Param -= rate * Velocity. Every row of a tensor moves.",
      {kVelocity})
      .Attr("mu", 0.9, "How much of Velocity each step keeps.")
      .Attr("use_nesterov", false, "Param -= rate * (Grad + mu * Velocity) instead.")
      .Ignores({"regularization_coeff"})
      .FloatKernels<MomentumKernel>();
  AddFusedOptimizer(ops, "momentum");
}

}  // namespace sparsefluid::operators
