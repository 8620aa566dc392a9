#include "paddle/framework/program/program.h"

#include <set>
#include <utility>

#include "paddle/framework/schema/op_frame.h"
#include "paddle/framework/schema/op_registry.h"

namespace sparsefluid {
namespace {

// Whatever else reads or keeps the variable relies on its declaration.
void CheckDeclaration(const Argument& output, const VarDesc& declared) {
  const VarMeta& meta = output.meta;
  if (declared.dims.rank() == 0) return;
  const Dims dims = meta.is_sparse() ? meta.dims.With(0, kUnknown) : meta.dims;
  Require(declared.kind == meta.kind && declared.dtype == meta.dtype && declared.dims.Fits(dims),
          output, " is declared as ", declared.kind, " ", declared.dtype, declared.dims,
          ", but the result is ", meta.kind, " ", meta.dtype, meta.dims);
}

void InferFromDeclarations(const Program& program, OpFrame& frame) try {
  for (auto& slot : frame.inputs) {
    for (Argument& input : slot) {
      const VarDesc& var = program.Var(input.name);
      input.meta = {var.kind, var.dtype, var.dims, var.lod_level};
    }
  }
  for (auto& slot : frame.outputs) {
    for (Argument& output : slot) {
      if (const VarDesc* var = program.FindVar(output.name)) output.meta.kind = var->kind;
    }
  }
  frame.Infer();
  frame.schema.KernelFor(DeviceKind::kCpu, frame.dtype);
  for (const auto& slot : frame.outputs) {
    for (const Argument& output : slot) {
      if (const VarDesc* var = program.FindVar(output.name)) CheckDeclaration(output, *var);
    }
  }
} catch (const Error& error) {
  FailIn(frame.op, error.what());
}

}  // namespace

const VarDesc* Program::FindVar(const std::string& name) const {
  const auto found = var_numbers_.find(name);
  return found != var_numbers_.end() ? &vars_[found->second] : nullptr;
}

const VarDesc& Program::Var(const std::string& name) const {
  if (const VarDesc* var = FindVar(name)) return *var;
  std::vector<std::string> names;
  for (const VarDesc& var : vars_) names.push_back(var.name);
  Fail("the program has no variable \"", name, "\"", DidYouMean(name, names));
}

VarDesc& Program::MutableVar(const std::string& name) {
  revision_ = NewStamp();
  return vars_[var_numbers_.at(Var(name).name)];
}

void Program::AddVar(VarDesc var) {
  Require(!var.name.empty(), "a variable needs a name");
  Require(var.lod_level >= 0, "variable \"", var.name, "\" has a negative lod_level");
  Require(var_numbers_.emplace(var.name, vars_.size()).second,
          "the program already has a variable \"", var.name, "\"");
  vars_.push_back(std::move(var));
  revision_ = NewStamp();
}

void Program::AppendOp(OpDesc op) {
  OpFrame frame(std::move(op));
  InferFromDeclarations(*this, frame);
  for (const auto& slot : frame.outputs) {
    for (const Argument& output : slot) {
      if (!output.wanted()) continue;
      if (FindVar(output.name) == nullptr) AddVar({output.name});
      VarDesc& var = MutableVar(output.name);
      if (var.dims.rank() > 0) continue;
      var.kind = output.meta.kind;
      var.dtype = output.meta.dtype;
      var.dims = output.meta.dims;
      var.lod_level = output.meta.lod_level;
    }
  }
  AppendUncheckedOp(frame.op);
}

void Program::AppendUncheckedOp(OpDesc op) {
  ops_.push_back(std::move(op));
  revision_ = NewStamp();
}

void Program::ReplaceOps(std::vector<OpDesc> ops) {
  ops_ = std::move(ops);
  revision_ = NewStamp();
}

void Program::RollBack(Mark mark) {
  for (; vars_.size() > mark.first; vars_.pop_back()) var_numbers_.erase(vars_.back().name);
  ops_.resize(std::min(ops_.size(), mark.second));
  revision_ = NewStamp();
}

void Program::set_sharding(std::optional<Sharding> sharding) {
  sharding_ = std::move(sharding);
  revision_ = NewStamp();
}

void Program::set_matmul_precision(Precision precision) {
  matmul_precision_ = precision;
  revision_ = NewStamp();
}

Program Program::ForTest() const {
  Program test = *this;
  test.revision_ = NewStamp();
  std::erase_if(test.ops_, [](const OpDesc& op) { return op.role != OpRole::kForward; });
  for (OpDesc& op : test.ops_) {
    if (op.attrs.contains("is_test")) op.attrs["is_test"] = true;
    const OpSchema* const schema = OpRegistry::Global().Find(op.type);
    if (schema == nullptr) continue;
    for (const InputSchema& input : schema->inputs) {
      if (input.rules.training_only) op.inputs.erase(input.name);
    }
  }
  return test;
}

std::string ToString(const Program& program) {
  std::string text = "variables:\n";
  for (const VarDesc& var : program.vars()) text += Str("  ", var, "\n");
  const OpDesc* previous = nullptr;
  for (const OpDesc& op : program.ops()) {
    if (previous == nullptr || previous->role != op.role) {
      text += op.role == OpRole::kForward    ? "forward:\n"
              : op.role == OpRole::kBackward ? "backward:\n"
                                             : "optimize:\n";
    }
    text += Str("  ", op, "\n");
    previous = &op;
  }
  return text;
}

std::string DescribeUnknownOps(const Program& program) {
  std::set<std::string> unknown;
  for (const OpDesc& op : program.ops()) {
    if (OpRegistry::Global().Find(op.type) == nullptr) unknown.insert(op.type);
  }
  return unknown.empty() ? "" : Str("the program uses ops that sparsefluid lacks: ", Join(unknown));
}

}  // namespace sparsefluid
