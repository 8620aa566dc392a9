#include "paddle/passes/backward.h"

#include <algorithm>
#include <map>
#include <utility>

#include "paddle/framework/schema/grad_builder.h"
#include "paddle/framework/schema/op_registry.h"

namespace sparsefluid {
namespace {

// The inputs that a gradient could flow to: ids carry none, and neither does a shape.
std::vector<std::string> ValueInputs(const OpDesc& op) {
  SlotMap slots = op.inputs;
  for (const InputSchema& input : OpRegistry::Global().Get(op.type).inputs) {
    if (input.rules.elements == Elements::kIds || input.rules.shape_only) slots.erase(input.name);
  }
  return NamesIn(slots);
}

// Walks the forward ops from last to first. Each use of a variable gives one partial gradient;
// they are joined when its producer asks for the total, or at the end.
class Backward final : public GradBuilder {
 public:
  Backward(const Program& forward, const std::set<std::string>& constants)
      : forward_(forward), result_(forward) {
    FindVariablesThatVary(constants);
  }

  Program Differentiate(const std::string& loss) {
    const VarDesc& var = forward_.Var(loss);
    Require(var.kind == VarKind::kLoDTensor && IsFloat(var.dtype) && var.dims.numel() == 1,
            "the loss must be one number, but it is ", var, "; take its mean first");
    Require(varying_.contains(loss), "the loss \"", loss,
            "\" depends on nothing that can be trained");
    const std::vector<const OpDesc*> path = PathTo(loss);
    op_ = path.empty() ? nullptr : path.front();
    Add({"fill_constant",
         {},
         {{"Out", {NewPartial(loss)}}},
         {{"shape", std::vector<int64_t>(var.dims.begin(), var.dims.end())},
          {"dtype", FluidCodeOf(var.dtype)},
          {"value", 1.0}}});
    for (const OpDesc* op : path) {
      op_ = op;
      const OpSchema& schema = OpRegistry::Global().Get(op->type);
      if (schema.grad == nullptr) FailIn(*op, "the loss depends on it, but it has no gradient");
      schema.grad(*this);
    }
    for (const VarDesc& leaf : forward_.vars()) {
      if (partials_.contains(leaf.name)) Total(leaf.name);
    }
    InsertSnapshots();
    return std::move(result_);
  }

  bool HasGradient(const std::string& name) const { return totals_.contains(name); }

  const OpDesc& forward() const override { return *op_; }

  const VarDesc& Input(const std::string& slot) const override {
    return forward_.Var(op_->inputs.at(slot).at(0));
  }

  std::vector<std::string> OutputGrads(const std::string& slot) override {
    std::vector<std::string> grads;
    for (const std::string& name : op_->outputs.at(slot)) grads.push_back(Total(name));
    return grads;
  }

  std::vector<std::string> InputGrads(const std::string& slot) override {
    std::vector<std::string> grads;
    if (!op_->inputs.contains(slot)) return grads;
    for (const std::string& name : op_->inputs.at(slot)) {
      grads.push_back(varying_.contains(name) ? NewPartial(name) : "");
    }
    return grads;
  }

  void Add(OpDesc op) override {
    op.role = OpRole::kBackward;
    if (op_ != nullptr) op.origin = op_->origin;
    for (auto& [slot, names] : op.inputs) {
      for (std::string& name : names) {
        if (snapshots_.contains({op_, name})) name = SnapshotName(*op_, name);
      }
    }
    result_.AppendOp(std::move(op));
  }

  Program Differentiated(const Program& inner, const std::string& loss) const override {
    return Backward(inner, {}).Differentiate(loss);
  }

 private:
  void FindVariablesThatVary(const std::set<std::string>& constants) {
    const auto may_vary = [&](const VarDesc& var) {
      return IsFloat(var.dtype) && !var.stop_gradient && !constants.contains(var.name);
    };
    for (const OpDesc& op : forward_.ops()) {
      if (op.role != OpRole::kForward) continue;
      for (const std::string& name : NamesIn(op.outputs)) computed_.insert(name);
    }
    for (const VarDesc& var : forward_.vars()) {
      const bool is_leaf = var.persistable || !computed_.contains(var.name);
      if (is_leaf && may_vary(var)) varying_.insert(var.name);
    }
    for (const OpDesc& op : forward_.ops()) {
      if (op.role != OpRole::kForward || !AnyVaries(ValueInputs(op))) continue;
      for (const std::string& name : NamesIn(op.outputs)) {
        if (may_vary(forward_.Var(name))) varying_.insert(name);
      }
    }
  }

  bool AnyVaries(const std::vector<std::string>& names) const {
    return std::any_of(names.begin(), names.end(),
                       [&](const std::string& name) { return varying_.contains(name); });
  }

  // The ops between the leaves and the loss, last first. Counts each variable's uses among them.
  std::vector<const OpDesc*> PathTo(const std::string& loss) {
    uses_[loss] = 1;
    std::vector<const OpDesc*> path;
    std::set<std::string> written_later;
    for (auto op = forward_.ops().rbegin(); op != forward_.ops().rend(); ++op) {
      if (op->role != OpRole::kForward) continue;
      const std::vector<std::string> outputs = NamesIn(op->outputs);
      const bool is_used = std::any_of(outputs.begin(), outputs.end(),
                                       [&](const std::string& out) { return uses_.contains(out); });
      const bool on_path = is_used && AnyVaries(ValueInputs(*op));
      if (on_path) RefuseOverwritten(*op, outputs, written_later);
      written_later.insert(outputs.begin(), outputs.end());
      if (!on_path) continue;
      for (const std::string& name : NamesIn(op->inputs)) {
        if (!written_later.contains(name)) continue;
        if (varying_.contains(name)) RefuseOverwritten(*op, {name}, written_later);
        PlanSnapshot(*op, name);
      }
      path.push_back(&*op);
      for (const std::string& name : ValueInputs(*op)) {
        if (varying_.contains(name)) ++uses_[name];
      }
    }
    return path;
  }

  // A constant that a later op overwrites, such as a running total, is kept for the op's gradient.
  void PlanSnapshot(const OpDesc& op, const std::string& name) {
    if (!snapshots_.emplace(&op, name).second) return;
    const VarDesc& var = forward_.Var(name);
    result_.AddVar({SnapshotName(op, name), var.kind, var.dtype, var.dims, var.lod_level});
  }

  std::string SnapshotName(const OpDesc& op, const std::string& name) const {
    return Str(name, "@BEFORE@", &op - forward_.ops().data());
  }

  void InsertSnapshots() {
    if (snapshots_.empty()) return;
    std::vector<OpDesc> ops = result_.ops();
    for (auto snapshot = snapshots_.rbegin(); snapshot != snapshots_.rend(); ++snapshot) {
      const auto& [op, name] = *snapshot;
      OpDesc copy{"assign", {{"X", {name}}}, {{"Out", {SnapshotName(*op, name)}}}};
      copy.origin = op->origin;
      ops.insert(ops.begin() + (op - forward_.ops().data()), std::move(copy));
    }
    result_.ReplaceOps(std::move(ops));
  }

  static void RefuseOverwritten(const OpDesc& op, const std::vector<std::string>& names,
                                const std::set<std::string>& written_later) {
    for (const std::string& name : names) {
      if (!written_later.contains(name)) continue;
      FailIn(op,
             Str("its gradient needs \"", name, "\", which is overwritten; use a new variable"));
    }
  }

  std::string NewPartial(const std::string& name) {
    Require(forward_.FindVar(GradName(name)) == nullptr, "\"", name,
            "\" already has a gradient; to train on two losses, minimize their sum");
    std::vector<std::string>& partials = partials_[name];
    const bool is_whole = uses_[name] == 1 && !MayNeedDensifying(name);
    return partials.emplace_back(is_whole ? GradName(name)
                                          : Str(GradName(name), "@RENAME@", partials.size()));
  }

  // A lookup gives its table a sparse gradient, but the op that computed the table needs it dense.
  bool MayNeedDensifying(const std::string& name) const {
    if (!computed_.contains(name) || op_ == nullptr) return false;
    const auto& inputs = OpRegistry::Global().Get(op_->type).inputs;
    return std::any_of(inputs.begin(), inputs.end(), [&](const InputSchema& input) {
      return input.rules.form == Form::kDenseOrTable && Input(input.name).name == name;
    });
  }

  std::string Total(const std::string& name) {
    std::string total = GradName(name);
    std::vector<std::string> partials = partials_[name];
    if (!totals_.insert(name).second || partials == std::vector{total}) return total;

    const VarDesc& var = forward_.Var(name);
    const bool all_sparse = std::all_of(partials.begin(), partials.end(), [&](const auto& partial) {
      return result_.Var(partial).kind == VarKind::kSelectedRows;
    });
    if (partials.empty() ||
        (all_sparse && var.kind == VarKind::kLoDTensor && computed_.contains(name))) {
      const std::string zeros = partials.empty() ? total : total + "@ZEROS";
      Add({"fill_zeros_like", {{"X", {name}}}, {{"Out", {zeros}}}});
      if (partials.empty()) return total;
      partials.push_back(zeros);
    }
    // In the order of the forward uses, which is the order a single joined lookup would have.
    std::reverse(partials.begin(), partials.end());
    const bool by_position = var.kind == VarKind::kSelectedRows && !var.persistable;
    Add({"sum", {{"X", partials}}, {{"Out", {total}}}, {{"by_position", by_position}}});
    return total;
  }

  const Program& forward_;
  Program result_;
  const OpDesc* op_ = nullptr;
  std::set<std::string> computed_;
  std::set<std::string> varying_;
  std::map<std::string, int> uses_;
  std::map<std::string, std::vector<std::string>> partials_;
  std::set<std::string> totals_;
  std::set<std::pair<const OpDesc*, std::string>> snapshots_;  // In the order of the ops.
};

}  // namespace

std::vector<std::string> AppendBackward(Program& program, const std::string& loss,
                                        const BackwardOptions& options) {
  std::vector<std::string> wanted = options.parameters.value_or(std::vector<std::string>());
  for (const std::string& name : wanted) program.Var(name);
  std::set<std::string> constants = options.constants;
  for (const std::string& name : constants) program.Var(name);
  const std::set<std::string> chosen(wanted.begin(), wanted.end());
  for (const VarDesc& var : program.vars()) {
    if (!var.is_parameter) continue;
    if (!options.parameters) {
      wanted.push_back(var.name);
    } else if (!chosen.contains(var.name)) {
      constants.insert(var.name);
    }
  }

  Backward backward(program, constants);
  Program result = backward.Differentiate(loss);
  std::erase_if(wanted, [&](const std::string& name) { return !backward.HasGradient(name); });
  program = std::move(result);
  return wanted;
}

}  // namespace sparsefluid
