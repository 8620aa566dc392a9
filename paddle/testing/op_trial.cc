#include "paddle/testing/op_trial.h"

#include <algorithm>

#include "paddle/framework/schema/op_registry.h"
#include "paddle/testing/host_values.h"

namespace sparsefluid::op_testing {
namespace {

using Operand = OpTester::Operand;

VarDesc DeclarationOf(const Operand& input, const OpSchema& schema, bool has_batch) {
  Require(input.value.has_value(), schema.type, ": the input ", input.name, " has no value");
  const Tensor values = input.value.ReadValues();
  VarDesc var{input.name, input.value.kind(), values.dtype(), values.dims()};
  if (const LoDTensor* const dense = input.value.tensor()) {
    var.lod_level = dense->lod().depth();
    if (has_batch && var.dims.rank() > 0) var.dims[0] = kUnknown;
    return var;
  }
  const bool is_shaped = var.dims.rank() > (input.value.selected_rows()->count() == 0 ? 1 : 0);
  var.dims = (is_shaped ? var.dims : Dims{0, kUnknown}).With(0, input.value.height());
  var.persistable = std::ranges::any_of(schema.inputs, [&](const InputSchema& slot) {
    const Form form = slot.rules.form;
    return slot.name == input.slot && (form == Form::kTable || form == Form::kDenseOrTable);
  });
  return var;
}

}  // namespace

OpTrial::OpTrial(OpDesc op, OpTester::Operands given, OpTester::Operands wanted, bool has_batch)
    : schema(OpRegistry::Global().Get(op.type)),
      inputs(std::move(given)),
      outputs(std::move(wanted)) {
  for (const Operand& input : inputs) {
    program.AddVar(DeclarationOf(input, schema, has_batch));
    op.inputs[input.slot].push_back(input.name);
  }
  for (const OutputSchema& slot : schema.outputs) {
    if (!slot.rules.optional && std::ranges::count(outputs, slot.name, &Operand::slot) == 0) {
      outputs.push_back({slot.name, slot.name});
    }
    const auto updated = op.inputs.find(slot.rules.updates);
    if (updated == op.inputs.end() || !program.Var(updated->second[0]).persistable) continue;
    for (Operand& output : outputs) {
      if (output.slot == slot.name) output.name = updated->second[0];  // A table changes in place.
    }
  }
  for (Operand& output : outputs) {
    const VarDesc* const taken = program.FindVar(output.name);
    if (taken == nullptr || !taken->persistable) {
      if (taken != nullptr) output.name += "@OUT";
      program.AddVar({output.name, output.value.kind()});
    }
    op.outputs[output.slot].push_back(output.name);
  }
  program.AppendOp(std::move(op));
}

std::vector<Variable> OpTrial::Run(Executor& executor, Place place,
                                   const std::vector<std::string>& fetches) const {
  const PlaceGuard guard(place);
  std::vector<Feed> feeds;
  for (const Operand& input : inputs) {
    Variable copy = DeepCopy(input.value, place);
    if (program.Var(input.name).persistable) {
      *scope.Var(input.name) = std::move(copy);
    } else {
      feeds.push_back({input.name, std::move(copy)});
    }
  }
  std::vector<Variable> results = executor.Run(program, scope, feeds, fetches);
  for (const auto& [name, fed] : feeds) {
    const Variable& given = std::ranges::find(inputs, name, &Operand::name)->value;
    if (const auto change = DifferenceOf(fed, given, kExactly))
      FailOn(place, "a kernel wrote to its input: ", name, " ", *change);
  }
  for (Variable& result : results) result = DeepCopy(result, CPUPlace());
  return results;
}

std::vector<Variable> OpTrial::Run(Place place, const std::vector<std::string>& fetches) const {
  Executor executor(place);
  return Run(executor, place, fetches);
}

std::vector<std::string> NamesOf(const OpTester::Operands& operands) {
  std::vector<std::string> names;
  for (const Operand& operand : operands) names.push_back(operand.name);
  return names;
}

}  // namespace sparsefluid::op_testing
