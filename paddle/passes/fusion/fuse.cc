#include "paddle/passes/fusion/fuse.h"

#include <algorithm>

#include "paddle/passes/dataflow.h"

namespace sparsefluid {
namespace {

// Ops that only rearrange ids go first, so that they cannot stand between lookups in one table.
Program HoistIdOps(Program program, const Boundary& boundary) {
  const Dataflow flow(program, boundary);
  std::set<std::string> ready(boundary.feeds.begin(), boundary.feeds.end());
  const auto is_steady_id = [&](const std::string& name) {
    const VarDesc& var = flow.var(name);
    return var.kind == VarKind::kLoDTensor && IsInteger(var.dtype) && flow.IsAssignedOnce(name);
  };
  std::vector<OpDesc> first;
  std::vector<OpDesc> rest;
  for (const OpDesc& op : program.ops()) {
    const std::vector<std::string> inputs = NamesIn(op.inputs);
    const std::vector<std::string> outputs = NamesIn(op.outputs);
    const bool hoisted = std::all_of(inputs.begin(), inputs.end(),
                                     [&](const std::string& name) {
                                       return ready.contains(name) && is_steady_id(name);
                                     }) &&
                         std::all_of(outputs.begin(), outputs.end(), is_steady_id);
    (hoisted ? first : rest).push_back(op);
    if (hoisted) ready.insert(outputs.begin(), outputs.end());
  }
  first.insert(first.end(), rest.begin(), rest.end());
  program.ReplaceOps(std::move(first));
  return program;
}

// A fused lookup offers shapes and slots before it is known whether anything will want them.
void DropUnreadExtras(Dataflow& flow) {
  for (Dataflow::Position at = 0; at < flow.size(); ++at) {
    if (!IsA(OpFamily::kFusedLookup, flow.op(at))) continue;
    for (const char* slot : {"Rows", "Slots"}) {
      for (std::string& name : flow.Edit(at).outputs[slot]) {
        if (!flow.IsRead(name)) name.clear();
      }
    }
  }
}

}  // namespace

Program Fuse(Program program, const Boundary& boundary) {
  program = HoistIdOps(std::move(program), boundary);
  for (const auto pass : {FuseLookups, FuseUpdates, FusePushes, JoinLookups, FuseProducts,
                          FuseInterpolations, DropUnreadExtras}) {
    Dataflow flow(std::move(program), boundary);
    pass(flow);
    program = std::move(flow).Finish();
  }
  return program;
}

}  // namespace sparsefluid
