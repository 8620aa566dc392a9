#include "paddle/framework/operator.h"

#include <algorithm>
#include <utility>

#include "paddle/framework/runtime/finite.h"
#include "paddle/framework/runtime/kernel_context.h"
#include "paddle/platform/flags.h"
#include "paddle/platform/profiler.h"
#include "paddle/table/table.h"

namespace sparsefluid {
namespace {

// Returns whether the input has the type and shape that it had in the last run, and no LoD.
bool ReadDense(Argument& input, const InputRules& rules) {
  const LoDTensor* tensor = input.variable->tensor();
  Require(tensor != nullptr && (rules.shape_only ? tensor->dims().rank() > 0 : tensor->defined()),
          input, " has no value");
  if (!tensor->lod_fits()) {
    Fail("the LoD of ", input, " ends at ", tensor->lod().row_count(), ", but it has ",
         tensor->dims()[0], " rows");
  }
  const VarMeta& last = input.meta;
  if (last.lod == &tensor->lod() && last.lod_level + tensor->lod().depth() == 0 &&
      last.dtype == tensor->dtype() && last.dims == tensor->dims()) {
    return true;
  }
  input.meta = {VarKind::kLoDTensor, tensor->dtype(), tensor->dims(), tensor->lod().depth(),
                &tensor->lod()};
  return false;
}

// Normalizes a SelectedRows to one row of values for each id, so that kernels can rely on that.
void ReadSparse(Argument& input, const InputRules& rules, Place place) {
  SelectedRows sparse = input.variable->ReadSelectedRows();
  const int64_t count = sparse.count();
  if (!sparse.rows.defined()) sparse.rows = Tensor(place, DType::kInt64, {0});
  const bool is_shaped = sparse.value.dims().rank() > (count == 0 ? 1 : 0);
  const Dims dims = is_shaped ? sparse.value.dims() : Dims{0, kUnknown};
  if (rules.elements != Elements::kIds) {
    Require(sparse.value_rows() >= count, input, " has ", count, " ids, but only ",
            sparse.value_rows(), " rows of values");
    if (!is_shaped) sparse.value = Tensor(place, sparse.value.dtype(), {0, 0});
    if (!rules.shape_only) sparse.value = sparse.value.SliceRows(0, count);
  }
  input.meta = {VarKind::kSelectedRows, sparse.value.dtype(), dims.With(0, sparse.height)};
  input.held = std::move(sparse);
  input.meta.rows = &input.held.selected_rows()->rows;
}

// A plain SelectedRows is indexed for this run, and becomes a table for good if the op changes it.
void ReadTable(Argument& input, const InputRules& rules, Place place) {
  std::shared_ptr<Store> table = input.variable->store();
  if (!table) {
    ReadSparse(input, rules, place);
    input.meta.rows = nullptr;
    if (rules.shape_only) return;
    Require(input.meta.dims.back() != kUnknown, input,
            " has no width: run the startup program, or give it a value of shape [0, width]");
    SelectedRows content = *input.held.selected_rows();
    if (rules.changed) content.value = input.variable->ReadValues();  // New keys take spare rows.
    table = std::make_shared<Table>(place, content);
    if (rules.changed) *input.variable = table;
  }
  input.meta = {
      VarKind::kSelectedRows, table->spec().dtype, {table->height(), table->spec().width}};
  input.held = std::move(table);
}

void ForEachInputThat(bool InputRules::*has, const OpFrame& frame,
                      FunctionRef<void(Variable&)> visit) {
  for (size_t slot = 0; slot < frame.inputs.size(); ++slot) {
    if (!(frame.schema.inputs[slot].rules.*has)) continue;
    for (const Argument& input : frame.inputs[slot]) visit(*input.variable);
  }
}

// A layer's variables have names such as "fc_0.tmp_1" and "fc_0.w_0". An op belongs to the layer of
// the variable that it writes, and a gradient op to that of the one whose gradient it reads.
profiler::Source SourceOf(const OpDesc& op) {
  if (!op.parts.empty()) return SourceOf(op.parts[0]);
  const auto is_gradient = [](const std::string& name) { return name.ends_with("@GRAD"); };
  const std::vector<std::string> inputs = NamesIn(op.inputs);
  const auto upstream = std::ranges::find_if(inputs, is_gradient);
  std::string name;
  if (op.role == OpRole::kBackward && upstream != inputs.end()) {
    name = *upstream;
  } else if (const std::vector<std::string> outputs = NamesIn(op.outputs); !outputs.empty()) {
    name = op.outputs.contains("ParamOut") ? OutputOf(op, "ParamOut") : outputs[0];
  }
  name = name.substr(0, name.find('@'));
  return {name.substr(0, name.rfind('.')), op.origin};
}

// An update in place waits for no check, since it does nothing once there is a fault.
bool HasOnlyUpdates(const OpFrame& frame) {
  for (size_t slot = 0; slot < frame.outputs.size(); ++slot) {
    if (!frame.outputs[slot].empty() && frame.schema.outputs[slot].rules.updates.empty())
      return false;
  }
  return true;
}

// Other ops, such as a user's, may infer from more than their inputs' types and shapes.
bool InfersFromShapes(const OpFrame& frame) {
  const OpSchema& schema = frame.schema.forward != nullptr ? *frame.schema.forward : frame.schema;
  const bool is_lookup = frame.schema.family == OpFamily::kFusedLookup;
  return (schema.replayable || schema.chainable || is_lookup) && !frame.HasRunTimeSizes();
}

}  // namespace

BoundOp::BoundOp(OpDesc op, Resolver resolve, bool lasting)
    : frame_(std::move(op)),
      lasting_(lasting && !HasOnlyUpdates(frame_)),
      infers_from_shapes_(InfersFromShapes(frame_)) {
  try {
    for (auto& slot : frame_.inputs) {
      for (Argument& input : slot) input.variable = resolve(input, false);
    }
    for (auto& slot : frame_.outputs) {
      for (Argument& output : slot) {
        if (output.wanted()) output.variable = resolve(output, true);
      }
    }
  } catch (const Error& error) {
    FailIn(frame_.op, error);
  }
}

void BoundOp::Run(Step& step, LaterUpdates* later) {
  const auto source = [&] { return SourceOf(frame_.op); };
  const profiler::Range range(frame_.op.type, step.place(), source);
  RunUntimed(step, later);
}

void BoundOp::Run(Step& step, FunctionRef<void()> then) {
  const auto source = [&] { return SourceOf(frame_.op); };
  const profiler::Range range(frame_.op.type, step.place(), source);
  RunUntimed(step, nullptr);
  then();
}

void BoundOp::RunUntimed(Step& step, LaterUpdates* later) {
  if (frame_.schema.collective) step.ThrowIfFaulted();  // A bad id must not reach another rank.
  WithKernel(
      step, [](const OpKernel& kernel, KernelContext& c) { kernel.Compute(c); }, later);
}

void BoundOp::Check(Step& step) {
  WithKernel(step, [](const OpKernel& kernel, KernelContext& c) { kernel.Check(c); });
}

void BoundOp::AppendFiniteInputs(Place place, std::vector<Tensor>& values) const {
  ForEachInputThat(&InputRules::finite, frame_, [&](const Variable& input) {
    if (input.has_value()) values.emplace_back(input.ReadValues()).MoveTo(place);
  });
}

void BoundOp::CheckFinite(Step& step) {
  WithKernel(step, [](const OpKernel& kernel, KernelContext& c) { kernel.CheckFinite(c); });
}

std::vector<Variable*> BoundOp::InputsThat(bool InputRules::*have) const {
  std::vector<Variable*> inputs;
  ForEachInputThat(have, frame_, [&](Variable& input) { inputs.push_back(&input); });
  return inputs;
}

void BoundOp::WithKernel(Step& step, FunctionRef<void(const OpKernel&, KernelContext&)> use,
                         LaterUpdates* later) {
  struct Cleanup {
    BoundOp* op;
    ~Cleanup() { op->DropHeldValues(); }
  } cleanup{this};

  try {
    ReadInputs(step);
    if (!is_inferred_) Infer();
    KernelContext context(frame_, step, later);
    const bool checks_numbers = flags::check_nan_inf();
    if (checks_numbers) RequireFiniteInputs(frame_);
    use(frame_.schema.KernelFor(step.place().kind, frame_.dtype), context);
    if (checks_numbers) RequireFiniteOutputs(frame_);
  } catch (const Error& error) {
    step.ThrowIfFaulted();  // A bad id that came before is the likelier cause.
    const auto* of_part = dynamic_cast<const PartError*>(&error);
    FailIn(frame_.op, error, of_part != nullptr ? of_part->part : 0);
  } catch (const std::bad_alloc&) {
    step.ThrowIfFaulted();
    FailIn(frame_.op, Error(ErrorKind::kOutOfMemory, "out of memory"));
  }
  if (step.place().is_cpu() || lasting_ || step.crowded()) step.ThrowIfFaulted();
  WriteOutputs();
}

void BoundOp::ReadInputs(Step& step) {
  const Place place = step.place();
  for (size_t slot = 0; slot < frame_.inputs.size(); ++slot) {
    const InputRules& rules = frame_.schema.inputs[slot].rules;
    for (Argument& input : frame_.inputs[slot]) {
      input.variable->MoveTo(rules.on_host ? CPUPlace() : place);
      if (input.variable->kind() == VarKind::kLoDTensor) {
        if (!ReadDense(input, rules)) is_inferred_ = false;
        continue;
      }
      const bool was_inferred = std::exchange(is_inferred_, false);
      step.EndChain();
      if (rules.form == Form::kTable || rules.form == Form::kDenseOrTable) {
        const VarMeta last = input.meta;
        ReadTable(input, rules, place);
        is_inferred_ = was_inferred && last.is_sparse() && last.dtype == input.meta.dtype &&
                       last.dims == input.meta.dims;
      } else {
        ReadSparse(input, rules, place);
      }
    }
  }
}

void BoundOp::Infer() {
  for (auto& slot : frame_.outputs) {
    for (Argument& output : slot) {
      if (output.wanted()) output.meta.kind = output.variable->kind();
    }
  }
  frame_.Infer();
  is_inferred_ = infers_from_shapes_;
}

void BoundOp::WriteOutputs() {
  for (auto& slot : frame_.outputs) {
    for (Argument& output : slot) {
      if (!output.wanted() || output.held.empty()) continue;
      if (lasting_) {
        output.held.ForEachTensor([](Tensor& tensor) {
          if (tensor.borrowed()) tensor.MakeExclusive();
        });
      }
      *output.variable = std::move(output.held);
    }
  }
}

void BoundOp::DropHeldValues() {
  for (auto* slots : {&frame_.inputs, &frame_.outputs}) {
    for (auto& slot : *slots) {
      for (Argument& argument : slot) {
        if (!argument.held.empty()) argument.held = {};
      }
    }
  }
}

void RequireFiniteUpdates(const std::vector<BoundOp*>& ops, Step& step) {
  if (ops.empty()) return;
  step.ThrowIfFaulted();  // Reports earlier faults first, so that any new one is ours.
  ApplyIfFinite(ops, step, [&] { step.ThrowIfFaulted(); });
}

void ApplyIfFinite(const std::vector<BoundOp*>& ops, Step& step, FunctionRef<void()> apply) {
  std::vector<Tensor> values;
  if (flags::check_finite()) {
    for (const BoundOp* op : ops) op->AppendFiniteInputs(step.place(), values);
  }
  if (values.empty()) return apply();
  step.Screen(std::exchange(values, {}));
  try {
    if (step.place().is_cpu()) step.ThrowIfFaulted();
    apply();
  } catch (const SuspectNumber&) {
    for (BoundOp* op : ops) op->CheckFinite(step);
    apply();
  }
}

void RunOp(const OpDesc& op, const Scope& scope, Place place) {
  const std::shared_lock no_fork(ForkBarrier::Get());
  const auto resolve = [&](const Argument& argument, bool is_output) {
    const std::shared_ptr<Variable> found = scope.FindVar(argument.name);
    Require(found || is_output, argument, " is not in the scope");
    return found ? found.get() : scope.Var(argument.name).get();
  };
  BoundOp bound(op, resolve, /*lasting=*/true);
  std::vector<Variable*> changed;
  for (const std::string& name : bound.Writes()) changed.push_back(scope.FindVar(name).get());
  const PlaceGuard guard(place);
  ScopeLock lock(scope.locks(), Purpose::kTraining, changed);
  lock.BeginWriting();
  Step step(place);
  step.Begin();
  RequireFiniteUpdates({&bound}, step);
  bound.Run(step);
  step.Finish();
  lock.FinishStep();
}

}  // namespace sparsefluid
