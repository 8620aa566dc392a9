#include "paddle/passes/inference.h"

#include <algorithm>
#include <set>

#include "paddle/framework/op_registry.h"
#include "paddle/passes/dataflow.h"

namespace sparsefluid {
namespace {

using Names = std::set<std::string>;

// Paddle has dropped lookup_sparse_table. When nothing grows, lookup_table does the same.
OpDesc AsPaddleKnowsIt(const Program& program, OpDesc op) {
  if (op.type != "lookup_sparse_table") return op;
  const int ids_rank = program.Var(InputOf(op, "Ids")).dims.rank();
  const bool drops_final_one = program.Var(OutputOf(op, "Out")).dims.rank() == ids_rank;
  op.type = drops_final_one ? "lookup_table" : "lookup_table_v2";
  const OpSchema& schema = OpRegistry::Global().Get(op.type);
  std::erase_if(op.attrs, [&](const auto& attr) { return schema.FindAttr(attr.first) == nullptr; });
  schema.Normalize(op);
  return op;
}

std::vector<OpDesc> OpsBetween(const Program& program, const Boundary& boundary) {
  const Names fed(boundary.feeds.begin(), boundary.feeds.end());
  Names needed;
  const auto need = [&](const std::string& name) {
    if (!program.Var(name).persistable && !fed.contains(name)) needed.insert(name);
  };
  std::for_each(boundary.fetches.begin(), boundary.fetches.end(), need);
  std::vector<OpDesc> kept;
  for (auto op = program.ops().rbegin(); op != program.ops().rend(); ++op) {
    size_t supplied = 0;
    for (const std::string& name : NamesIn(op->outputs)) supplied += needed.erase(name);
    if (supplied == 0) continue;
    kept.push_back(*op);
    for (const std::string& name : NamesIn(op->inputs)) need(name);
  }
  if (!needed.empty()) Fail("the targets also need these to be fed: ", Join(needed));
  return {kept.rbegin(), kept.rend()};
}

}  // namespace

Program ForInference(const Program& program, const Boundary& boundary) {
  Program result;
  const auto declare = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (result.FindVar(name) == nullptr) result.AddVar(program.Var(name));
    }
  };
  declare(boundary.feeds);
  declare(boundary.fetches);
  for (OpDesc& op : OpsBetween(program.ForTest(), boundary)) {
    declare(NamesIn(op.inputs));
    declare(NamesIn(op.outputs));
    for (const std::string& slot : OpRegistry::Global().Get(op.type).ignored_outputs) {
      op.outputs[slot] = {Str(NamesIn(op.outputs)[0], "@", slot)};
      if (result.FindVar(op.outputs[slot][0]) == nullptr) result.AddVar({op.outputs[slot][0]});
    }
    op.origin.clear();  // A model is passed around; its author's paths and source are not.
    result.AppendUncheckedOp(AsPaddleKnowsIt(program, op));
  }
  return result;
}

std::string ProblemsOf(const Program& program) try {
  if (std::string unknown = DescribeUnknownOps(program); !unknown.empty()) return unknown;
  // Fluid's declarations of computed shapes are often wrong, so they are inferred afresh.
  Program rebuilt = program;
  rebuilt.ReplaceOps({});
  for (const OpDesc& op : program.ops()) {
    const std::vector<std::string> inputs = NamesIn(op.inputs);
    for (const std::string& name : NamesIn(op.outputs)) {
      if (std::count(inputs.begin(), inputs.end(), name) == 0) rebuilt.MutableVar(name).dims = {};
    }
    rebuilt.AppendOp(op);
  }
  return "";
} catch (const Error& error) {
  return error.what();
}

}  // namespace sparsefluid
