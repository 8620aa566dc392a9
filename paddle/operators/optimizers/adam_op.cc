#include "paddle/framework/runtime/later_updates.h"
#include "paddle/operators/optimizers/optimizer.h"

namespace sparsefluid::operators {
namespace {

constexpr WeightState kMoment1{"Moment1", "Moment1Out", "moment1"};
constexpr WeightState kMoment2{"Moment2", "Moment2Out", "moment2"};

template <class T>
struct AdamKernel final : OptimizerKernel {
  std::vector<WeightState> states() const override { return {kMoment1, kMoment2}; }
  void Apply(const KernelContext& c) const override {
    // The rule reads the powers from their outputs, which stay in place if the update is put off.
    std::vector<kernels::AdvancePower<T>> powers;
    const auto power_of = [&](Key input, Key output, T beta) -> const T* {
      if (!c.Wants(output)) return c.Values(input).data<T>();
      powers.push_back({c.Updated(output).data<T>(), beta, c.gate()});
      return powers.back().power;
    };
    const auto beta1 = static_cast<T>(c.Attr<double>("beta1"));
    const auto beta2 = static_cast<T>(c.Attr<double>("beta2"));
    const kernels::Adam<T> rule{c.Values("LearningRate").data<T>(),
                                power_of("Beta1Pow", "Beta1PowOut", beta1),
                                power_of("Beta2Pow", "Beta2PowOut", beta2),
                                beta1,
                                beta2,
                                static_cast<T>(c.Attr<double>("epsilon"))};
    Update<T>(c, rule, {kMoment1, kMoment2}, {.every_row = !c.Attr<bool>("lazy_mode")});

    LaterUpdates* const later = LaterUpdatesFor(c);
    if (later == nullptr) return c.kernels<T>().dense->Update({}, SpanOf(powers));
    for (const kernels::AdvancePower<T>& power : powers) later->Add(power);
  }
};

}  // namespace

void RegisterAdam(OpRegistry& ops) {
  OpSchema& schema = AddOptimizer(
      ops, "adam",
      "Moves the moments towards Grad and Grad^2, then Param -= rate * sqrt(1 - Beta2Pow) / "
      "(1 - Beta1Pow) * Moment1 / (sqrt(Moment2) + epsilon). The powers advance on every step.",
      {kMoment1, kMoment2});
  AddPowerState(schema, "Beta1Pow", "beta1", "beta1 to the power of this step's number.");
  AddPowerState(schema, "Beta2Pow", "beta2", "The same for beta2.")
      .Attr("beta1", 0.9, "How much of Moment1 each step keeps.")
      .Attr("beta2", 0.999, "How much of Moment2 each step keeps.")
      .Attr("epsilon", 1e-8, "Keeps the divisor above zero.")
      .Attr("lazy_mode", false, "Moves only the rows that Grad names, as on a table.")
      .Ignores({"min_row_size_to_use_multithread"})
      .FloatKernels<AdamKernel>();
  AddFusedOptimizer(ops, "adam");
}

}  // namespace sparsefluid::operators
