#include "paddle/passes/integer_feeds.h"

#include <algorithm>
#include <set>

#include "paddle/passes/dataflow.h"

namespace sparsefluid {
namespace {

// Whether the op joins values that may differ in type, as `stack` does, or stores them.
bool NeedsDeclaredTypes(const Program& program, const OpDesc& op,
                        const std::set<std::string>& feeds) {
  std::vector<std::string> values;
  for (const InputSchema& input : SchemaOf(op).inputs) {
    if (input.rules.elements != Elements::kAny || input.rules.shape_only) continue;
    if (const auto given = op.inputs.find(input.name); given != op.inputs.end())
      values.insert(values.end(), given->second.begin(), given->second.end());
  }
  const auto is_fed = [&](const std::string& name) { return feeds.contains(name); };
  return (values.size() > 1 && !std::ranges::all_of(values, is_fed)) ||
         (!values.empty() && WritesState(program, op));
}

}  // namespace

Program WidenIntegerFeeds(Program program, const Boundary& boundary) {
  std::vector<OpDesc> ops = program.ops();
  std::set<std::string> feeds(boundary.feeds.begin(), boundary.feeds.end());
  for (const OpDesc& op : ops) {
    for (const std::string& name : NamesIn(op.outputs)) feeds.erase(name);
  }

  std::set<std::string> operands;  // The variables that must be int64, as declared.
  const auto is_operand = [&](const std::string& name) { return operands.contains(name); };
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    const bool needs_types = std::ranges::any_of(NamesIn(op->outputs), is_operand) ||
                             NeedsDeclaredTypes(program, *op, feeds);
    for (const InputSchema& input : SchemaOf(*op).inputs) {
      const Elements elements = input.rules.elements;
      const bool counts =
          elements == Elements::kNumber || (needs_types && elements == Elements::kAny);
      if (!counts || input.rules.shape_only || !op->inputs.contains(input.name)) continue;
      for (std::string& name : op->inputs[input.name]) {
        if (program.Var(name).dtype != DType::kInt64) continue;
        operands.insert(name);
        if (feeds.contains(name) && program.Var(name).kind == VarKind::kLoDTensor) name += "@WIDE";
      }
    }
  }

  program.ReplaceOps({});
  for (const std::string& name : feeds) {
    if (!is_operand(name) || program.Var(name).kind != VarKind::kLoDTensor) continue;
    program.AppendOp({"cast",
                      {{"X", {name}}},
                      {{"Out", {name + "@WIDE"}}},
                      {{"out_dtype", FluidCodeOf(DType::kInt64)}}});
  }
  ops.insert(ops.begin(), program.ops().begin(), program.ops().end());
  program.ReplaceOps(std::move(ops));
  return program;
}

}  // namespace sparsefluid
