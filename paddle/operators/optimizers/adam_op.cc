#include "paddle/operators/optimizers/optimizer.h"

namespace sparsefluid::operators {
namespace {

constexpr WeightState kMoment1{"Moment1", "Moment1Out", "moment1"};
constexpr WeightState kMoment2{"Moment2", "Moment2Out", "moment2"};

template <class T>
struct AdamKernel final : OptimizerKernel {
  void Apply(const KernelContext& c) const override {
    const kernels::Adam<T> rule{
        c.Values("LearningRate").data<T>(),      c.Values("Beta1Pow").data<T>(),
        c.Values("Beta2Pow").data<T>(),          static_cast<T>(c.Attr<double>("beta1")),
        static_cast<T>(c.Attr<double>("beta2")), static_cast<T>(c.Attr<double>("epsilon"))};
    Update<T>(c, rule, {kMoment1, kMoment2}, {.every_row = !c.Attr<bool>("lazy_mode")});
    Advance(c, "Beta1PowOut", rule.beta1);
    Advance(c, "Beta2PowOut", rule.beta2);
  }

  static void Advance(const KernelContext& c, Key power, T beta) {
    if (!c.Wants(power)) return;
    const kernels::AdvancePower<T> task{c.Updated(power).data<T>(), beta, c.gate()};
    c.kernels<T>().dense->ForEachRow(task, 1, 1);
  }
};

}  // namespace

void RegisterAdam(OpRegistry& ops) {
  OpSchema& schema = AddOptimizer(
      ops, "adam",
      "Moves the moments towards Grad and Grad^2, then Param -= rate * sqrt(1 - Beta2Pow) / "
      "(1 - Beta1Pow) * Moment1 / (sqrt(Moment2) + epsilon). The powers advance on every step.",
      {kMoment1, kMoment2});
  AddScalarState(schema, "Beta1Pow", "beta1 to the power of this step's number.");
  AddScalarState(schema, "Beta2Pow", "The same for beta2.")
      .Attr("beta1", 0.9, "How much of Moment1 each step keeps.")
      .Attr("beta2", 0.999, "How much of Moment2 each step keeps.")
      .Attr("epsilon", 1e-8, "Keeps the divisor above zero.")
      .Attr("lazy_mode", false, "Moves only the rows that Grad names, as on a table.")
      .Ignores({"min_row_size_to_use_multithread"})
      .FloatKernels<AdamKernel>();
  AddFusedOptimizer(ops, "adam");
}

}  // namespace sparsefluid::operators
