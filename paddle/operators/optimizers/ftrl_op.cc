#include "paddle/operators/optimizers/optimizer.h"

namespace sparsefluid::operators {
namespace {

constexpr WeightState kSquared{"SquaredAccumulator", "SquaredAccumOut", "squared"};
constexpr WeightState kLinear{"LinearAccumulator", "LinearAccumOut", "linear"};

template <class T>
struct FtrlKernel final : OptimizerKernel {
  std::vector<WeightState> states() const override { return {kSquared, kLinear}; }
  void Apply(const KernelContext& c) const override {
    const auto attr = [&](Key name) { return static_cast<T>(c.Attr<double>(name)); };
    const kernels::Ftrl<T> rule{c.Values("LearningRate").data<T>(), attr("l1"), attr("l2"),
                                -attr("lr_power")};
    Update<T>(c, rule, {kSquared, kLinear});
  }
};

}  // namespace

void RegisterFtrl(OpRegistry& ops) {
  AddOptimizer(ops, "ftrl",
               "With s = SquaredAccumulator^-lr_power / rate, before and after Grad^2 is added, "
               "and z = LinearAccumulator: z += Grad - Param * (s_after - s_before); Param = "
               "(clip(z, -l1, l1) - z) / (s_after + 2 * l2).",
               {kSquared, kLinear})
      .Attr("l1", 0.0, "The strength of the L1 penalty.")
      .Attr("l2", 0.0, "The strength of the L2 penalty.")
      .Attr("lr_power", -0.5, "The rate is scaled by the sum of squared gradients to this power.")
      .FloatKernels<FtrlKernel>();
  AddFusedOptimizer(ops, "ftrl");
}

}  // namespace sparsefluid::operators
