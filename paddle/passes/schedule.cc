#include "paddle/passes/schedule.h"

#include <algorithm>
#include <set>

#include "paddle/framework/schema/op_registry.h"

namespace sparsefluid {
namespace {

using Names = std::set<std::string>;

std::vector<std::string> WritesOf(const OpDesc& op) {
  return OpRegistry::Global().Get(op.type).Writes(op);
}

bool AnyIn(const std::vector<std::string>& names, const Names& set) {
  return std::any_of(names.begin(), names.end(), [&](auto& name) { return set.contains(name); });
}

void RequireKnownOps(const Program& program) {
  const std::string unknown = DescribeUnknownOps(program);
  Require(unknown.empty(), unknown);
}

// A fed variable that an op would compute keeps the fed value, even if that op must run for some
// other reason. One that is read first is only the starting value of what ops then write.
Program LetFeedsStandIn(Program program, const Boundary& boundary) {
  Names untouched(boundary.feeds.begin(), boundary.feeds.end());
  std::vector<OpDesc> ops = program.ops();
  for (OpDesc& op : ops) {
    for (const std::string& name : NamesIn(op.inputs)) untouched.erase(name);
    for (auto& [slot, names] : op.outputs) {
      for (std::string& name : names) {
        if (untouched.erase(name) == 0) continue;
        VarDesc unused = program.Var(name);
        unused.name = name += "@REPLACED";
        unused.persistable = false;
        program.AddVar(std::move(unused));
      }
    }
  }
  program.ReplaceOps(std::move(ops));
  return program;
}

// The backward pass serves every parameter, but an optimizer may be for only some.
void DropUnneededGradients(OpDesc& op, const Names& needed) {
  if (OpRegistry::Global().Get(op.type).forward == nullptr) return;
  for (auto& [slot, names] : op.outputs) {
    for (std::string& name : names) {
      if (!needed.contains(name)) name.clear();
    }
  }
}

// An input that is not read must not keep its variable's update from waiting for the step's end.
void DropInputsOfTests(OpDesc& op) {
  for (const InputSchema& input : OpRegistry::Global().Get(op.type).inputs) {
    if (input.rules.test_only && !AttrOf<bool>(op, "is_test")) op.inputs.erase(input.name);
  }
}

}  // namespace

bool WritesState(const Program& program, const OpDesc& op) {
  const std::vector<std::string> outputs = NamesIn(op.outputs);
  return std::any_of(outputs.begin(), outputs.end(),
                     [&](const std::string& name) { return program.Var(name).persistable; });
}

Program Prune(Program program, const Boundary& boundary) {
  RequireKnownOps(program);
  program = LetFeedsStandIn(std::move(program), boundary);
  Names needed(boundary.fetches.begin(), boundary.fetches.end());
  for (const VarDesc& var : program.vars()) {
    if (var.persistable) needed.insert(var.name);
  }

  std::vector<OpDesc> kept;
  for (auto op = program.ops().rbegin(); op != program.ops().rend(); ++op) {
    if (!AnyIn(WritesOf(*op), needed)) continue;
    kept.push_back(*op);
    DropUnneededGradients(kept.back(), needed);
    DropInputsOfTests(kept.back());
    for (const std::string& name : NamesIn(kept.back().inputs)) needed.insert(name);
  }
  program.ReplaceOps({kept.rbegin(), kept.rend()});
  return program;
}

Program DeferUpdates(Program program) {
  std::vector<OpDesc> ops = program.ops();
  std::vector<OpDesc> staying;  // Both from last to first.
  std::vector<OpDesc> deferred;
  Names read_later;
  Names written_later;
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    const std::vector<std::string> reads = NamesIn(op->inputs);
    const std::vector<std::string> writes = WritesOf(*op);
    if (WritesState(program, *op) && !AnyIn(writes, read_later) && !AnyIn(writes, written_later) &&
        !AnyIn(reads, written_later)) {
      deferred.push_back(std::move(*op));
      continue;
    }
    read_later.insert(reads.begin(), reads.end());
    written_later.insert(writes.begin(), writes.end());
    staying.push_back(std::move(*op));
  }
  std::vector<OpDesc> ordered(staying.rbegin(), staying.rend());
  ordered.insert(ordered.end(), deferred.rbegin(), deferred.rend());
  program.ReplaceOps(std::move(ordered));
  return program;
}

}  // namespace sparsefluid
