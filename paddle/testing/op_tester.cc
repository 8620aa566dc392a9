#include "paddle/testing/op_tester.h"

#include <algorithm>

#include "paddle/framework/schema/op_registry.h"
#include "paddle/platform/gpu.h"
#include "paddle/testing/host_values.h"
#include "paddle/testing/op_trial.h"

namespace sparsefluid {
namespace {

using op_testing::DeepCopy, op_testing::DifferenceOf, op_testing::NamesOf, op_testing::OpTrial;

template <class Slot>
void AddOperand(OpTester::Operands& operands, const std::vector<Slot>& declared,
                const std::string& slot, std::string name, const Variable& value) {
  if (name.empty()) {
    const auto found = std::ranges::find(declared, slot, &Slot::name);
    const bool is_list = found != declared.end() && found->rules.list;
    name = is_list ? Str(slot, std::ranges::count(operands, slot, &OpTester::Operand::slot)) : slot;
  }
  operands.push_back({slot, std::move(name), DeepCopy(value, CPUPlace())});
}

const OpSchema& SchemaOf(const OpDesc& op) { return OpRegistry::Global().Get(op.type); }

void RequireAsInferred(const OpTrial& trial, Place place, const std::vector<Variable>& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const VarDesc& inferred = trial.program.Var(trial.outputs[i].name);
    const Tensor values = results[i].ReadValues();
    VarDesc found{inferred.name, results[i].kind(), values.dtype(), values.dims()};
    if (const LoDTensor* const dense = results[i].tensor()) {
      found.lod_level = dense->lod().depth();
    } else {
      found.dims[0] = results[i].height();
    }
    if (found.kind == inferred.kind && found.dtype == inferred.dtype &&
        found.dims.Fits(inferred.dims) && found.lod_level == inferred.lod_level) {
      continue;
    }
    trial.FailOn(place, "the program inferred ", inferred, ", but the run gave ", found);
  }
}

}  // namespace

Mismatch::~Mismatch() = default;

OpTester::OpTester(const std::string& type) : op_{OpRegistry::Global().Get(type).type} {}

OpTester& OpTester::Input(const std::string& slot, const LoDTensor& value,
                          const std::string& name) {
  AddOperand(inputs_, SchemaOf(op_).inputs, slot, name, value);
  return *this;
}

OpTester& OpTester::Input(const std::string& slot, const SelectedRows& value,
                          const std::string& name) {
  AddOperand(inputs_, SchemaOf(op_).inputs, slot, name, value);
  return *this;
}

OpTester& OpTester::Output(const std::string& slot, const LoDTensor& expected,
                           const std::string& name) {
  if (std::ranges::count(SchemaOf(op_).ignored_outputs, slot) > 0) return *this;
  AddOperand(outputs_, SchemaOf(op_).outputs, slot, name, expected);
  return *this;
}

OpTester& OpTester::Output(const std::string& slot, const SelectedRows& expected,
                           const std::string& name) {
  AddOperand(outputs_, SchemaOf(op_).outputs, slot, name, expected);
  return *this;
}

OpTester& OpTester::Attr(const std::string& name, Attribute value) {
  op_.attrs[name] = std::move(value);
  return *this;
}

std::vector<Place> OpTester::Places() const {
  std::vector<Place> places = {CPUPlace()};
  const auto& on_cuda = SchemaOf(op_).kernels[static_cast<int>(DeviceKind::kCuda)];
  if (std::ranges::all_of(on_cuda, std::logical_not())) return places;
  const size_t gpus = gpu::FindDevices().names.size();
  for (size_t index = 0; index < gpus; ++index) places.push_back(CUDAPlace(index));
  return places;
}

OpTester::Operands OpTester::Run(Place place) const {
  const OpTrial trial(op_, inputs_, outputs_);
  Operands outputs = trial.outputs;
  for (size_t i = 0; Variable & result : trial.Run(place, NamesOf(outputs))) {
    outputs[i++].value = std::move(result);
  }
  return outputs;
}

const OpTester& OpTester::CheckOutput(const OutputCheck& check) const {
  const OpTrial trial(op_, inputs_, outputs_);
  std::optional<OpTrial> with_batch;
  try {
    with_batch.emplace(op_, inputs_, outputs_, /*has_batch=*/true);
  } catch (const Error&) {
    // An op may need to know a first size, such as its weights'.
  }
  const std::vector<std::string> names = NamesOf(trial.outputs);
  const std::vector<Variable> on_cpu = trial.Run(CPUPlace(), names);
  for (const Place place : check.places.empty() ? Places() : check.places) {
    const std::vector<Variable> results = place.is_cpu() ? on_cpu : trial.Run(place, names);
    const std::vector<Variable> again = trial.Run(place, names);
    RequireAsInferred(trial, place, results);
    if (with_batch) RequireAsInferred(*with_batch, place, results);
    for (size_t i = 0; i < names.size(); ++i) {
      const Variable& given = trial.outputs[i].value;
      if (const auto fault = DifferenceOf(results[i], given.has_value() ? given : on_cpu[i], check))
        trial.FailOn(place, names[i], " ", *fault, given.has_value() ? "" : ", as on the CPU");
      if (const auto fault = DifferenceOf(again[i], results[i], op_testing::kExactly))
        trial.FailOn(place, "in a second run, ", names[i], " ", *fault, ", as in the first");
    }
  }
  return *this;
}

}  // namespace sparsefluid
