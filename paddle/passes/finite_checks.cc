#include "paddle/passes/finite_checks.h"

#include <algorithm>
#include <map>
#include <set>

#include "paddle/framework/schema/op_registry.h"

namespace sparsefluid {
namespace {

std::vector<std::string> FiniteInputsOf(const OpDesc& op) {
  SlotMap slots = op.inputs;
  for (const InputSchema& input : OpRegistry::Global().Get(op.type).inputs) {
    if (!input.rules.finite) slots.erase(input.name);
  }
  return NamesIn(slots);
}

}  // namespace

FiniteChecks PlaceFiniteChecks(const Program& program, const Boundary& boundary) {
  const std::vector<OpDesc>& ops = program.ops();
  std::vector<size_t> next_update(ops.size() + 1, ops.size());
  for (size_t at = ops.size(); at-- > 0;) {
    next_update[at] = WritesState(program, ops[at]) ? at : next_update[at + 1];
  }

  FiniteChecks checks;
  std::map<std::string, size_t> ready_at;
  for (const std::string& name : boundary.feeds) ready_at[name] = 0;
  std::set<std::string> checked;
  std::vector<std::pair<std::string, const OpDesc*>> updated;
  for (size_t at = 0; at < ops.size(); ++at) {
    if (const std::vector<std::string> finite = FiniteInputsOf(ops[at]); !finite.empty()) {
      size_t ready = 0;
      for (const std::string& name : NamesIn(ops[at].inputs)) {
        if (ready_at.contains(name)) ready = std::max(ready, ready_at[name]);
      }
      checks.ops.push_back({at, std::min(next_update[ready], at)});
      checked.insert(finite.begin(), finite.end());
    }
    for (const std::string& name : NamesIn(ops[at].outputs)) {
      ready_at[name] = at + 1;
      if (program.Var(name).is_parameter) updated.emplace_back(name, &ops[at]);
    }
  }

  for (const auto& [parameter, update] : updated) {
    const auto gradient = ready_at.find(GradName(parameter));
    if (gradient == ready_at.end() || !checked.insert(gradient->first).second) continue;
    const size_t before = next_update[gradient->second];
    if (before == ops.size()) continue;
    OpDesc check{"check_gradient", {{"Grad", {gradient->first}}}, {}, {{"parameter", parameter}}};
    check.parts = {update->parts.empty() ? *update
                                         : update->parts[0]};  // So that errors name the user's op.
    checks.gradients.push_back({std::move(check), before});
  }
  return checks;
}

}  // namespace sparsefluid
