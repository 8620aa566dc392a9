// What every optimizer shares: its slots, and how its rule reaches a dense parameter, the rows of
// a sparse gradient or a growing table.
#pragma once

#include <initializer_list>
#include <vector>

#include "paddle/operators/op.h"

namespace sparsefluid::operators {

// Numbers that an optimizer keeps for a parameter. A dense parameter's are in the variables of
// these slots. A table keeps its own under `name`: one for each row if that starts with "row_".
struct WeightState {
  Key input;
  Key output;
  const char* name;
};
using WeightStates = std::initializer_list<WeightState>;

// Declares Param, Grad, LearningRate, ParamOut and the states' slots. The states start at the
// attribute `initial_accumulator_value`, if the caller adds it, and otherwise at 0.
OpSchema& AddOptimizer(OpRegistry& ops, const char* type, const char* doc, WeightStates states);
// Declares an input that holds a power of the attribute `base`, and an output that advances it.
OpSchema& AddPowerState(OpSchema& schema, const std::string& name, const char* base,
                        const char* doc);

// Adds "fused_<type>" for a finished optimizer. In place of Grad, it takes what that would have
// been made from: the slots that lookups found, and the gradients of their results.
void AddFusedOptimizer(OpRegistry& ops, const char* type);

struct OptimizerKernel : OpKernel {
  void Compute(KernelContext& c) const final;
  void Check(const KernelContext& c) const final;
  void CheckFinite(const KernelContext& c) const final;
  // Not called on a step that SkipUpdate skips.
  virtual void Apply(const KernelContext& c) const = 0;
  // Those that Apply updates.
  virtual std::vector<WeightState> states() const { return {}; }
};

struct UpdateOptions {
  double initial_state = 0;  // For a table's columns.
  bool every_row = false;    // Of a dense parameter, even those that a sparse gradient leaves out.
};

// Where Update may leave its work, or null if it does it at once.
LaterUpdates* LaterUpdatesFor(const KernelContext& c);

template <class T>
void Update(const KernelContext& c, const kernels::UpdateRule<T>& rule, WeightStates states,
            UpdateOptions options = {});

}  // namespace sparsefluid::operators
