#include "paddle/operators/optimizers/optimizer.h"

namespace sparsefluid::operators {
namespace {

constexpr WeightState kMoment{"Moment", "MomentOut", "moment"};
constexpr WeightState kRowMoment{"RowMoment", "RowMomentOut", "row_moment"};

template <template <class> class Rule, const WeightState& State>
struct Adagrad {
  template <class T>
  struct Kernel final : OptimizerKernel {
    std::vector<WeightState> states() const override { return {State}; }
    void Apply(const KernelContext& c) const override {
      const Rule<T> rule{c.Values("LearningRate").data<T>(),
                         static_cast<T>(c.Attr<double>("epsilon"))};
      Update<T>(c, rule, {State}, {.initial_state = c.Attr<double>("initial_accumulator_value")});
    }
  };

  static void Register(OpRegistry& ops, const char* type, const char* doc) {
    AddOptimizer(ops, type, doc, {State})
        .Attr("epsilon", 1e-6, "Keeps the divisor above zero.")
        .Attr("initial_accumulator_value", 0.0, "Where a table's moments start.")
        .template FloatKernels<Kernel>();
    AddFusedOptimizer(ops, type);
  }
};

}  // namespace

void RegisterAdagrad(OpRegistry& ops) {
  Adagrad<kernels::Adagrad, kMoment>::Register(
      ops, "adagrad", "Moment += Grad^2; Param -= rate * Grad / (sqrt(Moment) + epsilon).");
  Adagrad<kernels::RowwiseAdagrad, kRowMoment>::Register(
      ops, "rowwise_adagrad",
      "`adagrad` with one moment for each row, which gains the mean of that row's Grad^2.");
}

}  // namespace sparsefluid::operators
