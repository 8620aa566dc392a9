#include "paddle/passes/inference.h"

#include <algorithm>
#include <set>

#include "paddle/framework/schema/op_registry.h"
#include "paddle/passes/dataflow.h"

namespace sparsefluid {
namespace {

using Names = std::set<std::string>;

// Paddle has dropped lookup_sparse_table. When nothing grows, lookup_table does the same.
void UseLookupTable(const Program& program, OpDesc& op) {
  const int ids_rank = program.Var(InputOf(op, "Ids")).dims.rank();
  const bool drops_final_one = program.Var(OutputOf(op, "Out")).dims.rank() == ids_rank;
  op.type = drops_final_one ? "lookup_table" : "lookup_table_v2";
  const OpSchema& schema = OpRegistry::Global().Get(op.type);
  std::erase_if(op.attrs, [&](const auto& attr) { return schema.FindAttr(attr.first) == nullptr; });
  schema.Normalize(op);
}

// Transposing a vector does nothing here, but Paddle's matmul turns it into a row or a column.
void DropTransposesOfVectors(const Program& program, OpDesc& matmul) {
  for (const char* slot : {"X", "Y"}) {
    if (program.Var(InputOf(matmul, slot)).dims.rank() == 1) {
      matmul.attrs[Str("transpose_", slot)] = false;
    }
  }
}

void AppendWithIgnoredOutputs(OpDesc op, Program& result) {
  const std::string first_output = NamesIn(op.outputs)[0];
  for (const std::string& slot : OpRegistry::Global().Get(op.type).ignored_outputs) {
    // Paddle requires an output such as MeanOut to be the input Mean itself.
    const auto updated = op.inputs.find(slot.substr(0, slot.rfind("Out")));
    op.outputs[slot] =
        updated != op.inputs.end() ? updated->second : std::vector{Str(first_output, "@", slot)};
    if (result.FindVar(op.outputs[slot][0]) == nullptr) result.AddVar({op.outputs[slot][0]});
  }
  result.AppendUncheckedOp(std::move(op));
}

// Paddle's sequence_pool would ignore the weights, so this takes them from `pool` and appends the
// ops that multiply its rows by them. Both ways give the same bits.
void ApplyWeightsBefore(OpDesc& pool, Program& result) {
  const std::string stem = OutputOf(pool, "Out");
  const VarDesc rows = result.Var(InputOf(pool, "X"));
  const auto append = [&](OpDesc op, const std::string& out, const Dims& dims, int lod_level) {
    if (result.FindVar(out) == nullptr) {
      result.AddVar({out, VarKind::kLoDTensor, rows.dtype, dims, lod_level});
    }
    op.outputs["Out"] = {out};
    OpRegistry::Global().Get(op.type).Normalize(op);
    AppendWithIgnoredOutputs(std::move(op), result);
    return out;
  };
  std::string weights = InputOf(pool, "Weights");
  if (result.Var(weights).dims.rank() > rows.dims.rank()) {
    weights = append({"reshape2", {{"X", {weights}}}, {}, {{"shape", std::vector<int32_t>{-1}}}},
                     stem + "@FACTORS", rows.dims, 0);
  }
  const OpDesc multiply{
      "elementwise_mul", {{"X", {rows.name}}, {"Y", {weights}}}, {}, {{"axis", int32_t{0}}}};
  pool.inputs = {{"X", {append(multiply, stem + "@WEIGHTED", rows.dims, rows.lod_level)}}};
}

// Requires that `result` declares the op's variables.
void AppendAsPaddleKnowsIt(OpDesc op, Program& result) {
  if (op.type == "lookup_sparse_table") UseLookupTable(result, op);
  if (op.type == "matmul") DropTransposesOfVectors(result, op);
  if (op.type == "sequence_pool" && op.inputs.contains("Weights")) ApplyWeightsBefore(op, result);
  AppendWithIgnoredOutputs(std::move(op), result);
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
    op.origin.clear();  // A model is passed around; its author's paths and source are not.
    AppendAsPaddleKnowsIt(std::move(op), result);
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
