#include "paddle/framework/schema/op_schema.h"

#include <algorithm>
#include <utility>

namespace sparsefluid {
namespace {

// Fluid puts these on any op. Those from `use_quantizer` on are for its kernels of 8 and 16 bits.
constexpr auto kIgnoredEverywhere = std::to_array<std::string_view>(
    {"op_role", "op_role_var", "op_namescope", "op_callstack", "op_device", "use_mkldnn",
     "use_cudnn", "use_quantizer", "with_quant_attr", "mkldnn_data_type", "multi_precision",
     "force_fp32_output", "Scale_x", "Scale_y", "Scale_out", "scale_x", "scale_y", "scale_out"});

template <class Named>
const Named* FindNamed(const std::vector<Named>& all, std::string_view name) {
  const auto found =
      std::find_if(all.begin(), all.end(), [&](const Named& one) { return one.name == name; });
  return found != all.end() ? &*found : nullptr;
}

[[noreturn]] void FailOnUnknown(const OpSchema& schema, const char* what, const std::string& name) {
  std::vector<std::string> known;
  for (const auto& input : schema.inputs) known.push_back(input.name);
  for (const auto& output : schema.outputs) known.push_back(output.name);
  for (const auto& attr : schema.attrs) known.push_back(attr.name);
  Fail("there is no ", what, " \"", name, "\"", DidYouMean(name, known));
}

template <class Slot>
void NormalizeSlots(const OpSchema& schema, const std::vector<Slot>& declared, const char* what,
                    SlotMap& given) {
  std::erase_if(given, [](const auto& slot) { return slot.second.empty(); });
  for (const auto& [name, variables] : given) {
    const Slot* slot = FindNamed(declared, name);
    if (slot == nullptr) FailOnUnknown(schema, what, name);
    Require(slot->rules.list || variables.size() == 1, name, " takes one variable, not ",
            variables.size());
    const bool may_skip = std::is_same_v<Slot, OutputSchema> && slot->rules.optional;
    Require(may_skip || std::count(variables.begin(), variables.end(), "") == 0, name,
            " has a variable with no name");
  }
  for (const Slot& slot : declared) {
    Require(slot.rules.optional || given.contains(slot.name), "the ", what, " ", slot.name,
            " is missing");
  }
}

}  // namespace

OpSchema& OpSchema::Input(std::string name, std::string text, InputRules rules) {
  inputs.push_back({std::move(name), std::move(text), rules});
  return *this;
}

OpSchema& OpSchema::Output(std::string name, std::string text, OutputRules rules) {
  outputs.push_back({std::move(name), std::move(text), std::move(rules)});
  return *this;
}

OpSchema& OpSchema::Attr(std::string name, Attribute default_value, std::string text) {
  attrs.push_back({std::move(name), std::move(text), std::move(default_value)});
  return *this;
}

OpSchema& OpSchema::RunTimeSizes(std::string_view attr, std::string_view whole,
                                 std::string_view each) {
  InputRules rules{.elements = Elements::kIds, .optional = true, .gives = attr};
  if (!whole.empty()) Input(std::string(whole), Str("Replaces `", attr, "`."), rules);
  rules.list = true;
  if (!each.empty()) Input(std::string(each), Str("Replaces each -1 in `", attr, "`."), rules);
  return *this;
}

OpSchema& OpSchema::Ignores(const std::vector<std::string>& names) {
  ignored_attrs.insert(ignored_attrs.end(), names.begin(), names.end());
  return *this;
}

OpSchema& OpSchema::IgnoresOutput(std::string name) {
  ignored_outputs.push_back(std::move(name));
  return *this;
}

OpSchema& OpSchema::Infer(InferFunction function) {
  infer = function;
  return *this;
}

OpSchema& OpSchema::Grad(GradFunction function) {
  grad = function;
  gradient_is_stated = true;
  return *this;
}

OpSchema& OpSchema::NoGrad() { return Grad(nullptr); }

OpSchema& OpSchema::Batch(const BatchRule& rule) {
  return Batch([rule](const OpDesc& /*op*/, const Dims& /*first_input*/) { return rule; });
}

OpSchema& OpSchema::Batch(BatchFunction function) {
  batch_rule = std::move(function);
  return *this;
}

OpSchema& OpSchema::Family(OpFamily kind) {
  family = kind;
  return *this;
}

OpSchema& OpSchema::FusesInto(std::string fused_type) {
  fuses_into = std::move(fused_type);
  return *this;
}

OpSchema& OpSchema::Collective() {
  collective = true;
  return *this;
}

OpSchema& OpSchema::Replayable() {
  replayable = true;
  return *this;
}

OpSchema& OpSchema::Chainable() {
  chainable = true;
  return *this;
}

OpSchema& OpSchema::Internal() {
  internal = true;
  return NoGrad();
}

OpSchema& OpSchema::Kernel(DeviceKind device, DType dtype, std::shared_ptr<const OpKernel> kernel) {
  kernels[static_cast<int>(device)][static_cast<int>(dtype)] = std::move(kernel);
  return *this;
}

OpSchema& OpSchema::OnEveryDevice(const std::vector<DType>& dtypes,
                                  const std::shared_ptr<const OpKernel>& kernel) {
  for (const DType dtype : dtypes) {
    Kernel(DeviceKind::kCpu, dtype, kernel).Kernel(DeviceKind::kCuda, dtype, kernel);
  }
  return *this;
}

const AttrSchema* OpSchema::FindAttr(std::string_view name) const { return FindNamed(attrs, name); }

bool OpSchema::IsIgnored(std::string_view attr) const {
  return std::count(kIgnoredEverywhere.begin(), kIgnoredEverywhere.end(), attr) > 0 ||
         std::count(ignored_attrs.begin(), ignored_attrs.end(), attr) > 0;
}

bool OpSchema::OnlyUpdates() const {
  return std::all_of(outputs.begin(), outputs.end(),
                     [](const OutputSchema& output) { return !output.rules.updates.empty(); });
}

const OpKernel& OpSchema::KernelFor(DeviceKind device, DType dtype) const {
  const auto& kernel = kernels[static_cast<int>(device)][static_cast<int>(dtype)];
  Require(kernel != nullptr, "there is no ", device == DeviceKind::kCpu ? "CPU" : "CUDA",
          " kernel for ", dtype);
  return *kernel;
}

void OpSchema::Normalize(OpDesc& op) const try {
  std::erase_if(op.attrs, [&](const auto& attr) { return IsIgnored(attr.first); });
  for (auto& [name, value] : op.attrs) {
    const AttrSchema* declared = FindAttr(name);
    if (declared == nullptr) FailOnUnknown(*this, "slot or attribute", name);
    const std::optional<Attribute> converted = Converted(value, declared->default_value);
    if (!converted) {
      Fail(name, " must be of type ", TypeNameOf(declared->default_value), ", not ", Show(value));
    }
    value = *converted;
  }
  for (const AttrSchema& attr : attrs) op.attrs.emplace(attr.name, attr.default_value);
  for (const std::string& name : ignored_outputs) op.outputs.erase(name);
  NormalizeSlots(*this, inputs, "input", op.inputs);
  NormalizeSlots(*this, outputs, "output", op.outputs);
  Require(outputs.empty() || !NamesIn(op.outputs).empty(), "needs an output");
} catch (const Error& error) {
  FailIn(op, error.what());
}

std::vector<std::string> OpSchema::Writes(const OpDesc& op) const {
  std::vector<std::string> names = NamesIn(op.outputs);
  const auto is_test = op.attrs.find("is_test");
  if (is_test != op.attrs.end() && is_test->second == Attribute(true)) return names;
  for (const InputSchema& input : inputs) {
    const auto given = op.inputs.find(input.name);
    if (!input.rules.changed || given == op.inputs.end()) continue;
    names.insert(names.end(), given->second.begin(), given->second.end());
  }
  return names;
}

}  // namespace sparsefluid
