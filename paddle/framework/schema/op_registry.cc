#include "paddle/framework/schema/op_registry.h"

#include <algorithm>

#include "paddle/framework/schema/grad_builder.h"

namespace sparsefluid {

OpRegistry& OpRegistry::Global() {
  static OpRegistry* const registry = [] {
    auto* ops = new OpRegistry;
    RegisterBuiltinOps(*ops);
    return ops;
  }();
  return *registry;
}

OpSchema& OpRegistry::Add(const std::string& type, std::string doc) {
  const auto [entry, is_new] = schemas_.try_emplace(type);
  Require(is_new, "an op named \"", type, "\" is already registered");
  entry->second.type = type;
  entry->second.doc = std::move(doc);
  return entry->second;
}

OpSchema& OpRegistry::AddGradient(const std::string& type, const GradientRules& rules) {
  const auto listed = [](const std::vector<std::string>& names, const std::string& name) {
    return std::count(names.begin(), names.end(), name) > 0;
  };
  OpSchema& forward = schemas_.at(Get(type).type);
  if (forward.grad == nullptr) forward.Grad([](GradBuilder& g) { g.AddDerivedOp(); });

  OpSchema& gradient = Add(type + "_grad", Str("The gradient of ", type, ".")).NoGrad();
  gradient.forward = &forward;
  gradient.chainable = forward.chainable;
  gradient.attrs = forward.attrs;
  gradient.ignored_attrs = forward.ignored_attrs;
  for (InputSchema input : forward.inputs) {
    input.rules.changed = false;
    input.rules.shape_only = !listed(rules.reads, input.name) && input.rules.gives.empty();
    gradient.inputs.push_back(input);
    if (listed(rules.of, input.name)) {
      gradient.Output(GradName(input.name), Str("The gradient of ", input.name, "."),
                      {.list = input.rules.list, .optional = true});
    }
  }
  for (const OutputSchema& output : forward.outputs) {
    if (output.rules.optional) continue;
    const InputRules like_output{.form = Form::kEither, .list = output.rules.list};
    if (listed(rules.reads, output.name)) gradient.Input(output.name, output.doc, like_output);
    gradient.Input(GradName(output.name), Str("The gradient of ", output.name, "."), like_output);
  }
  return gradient;
}

OpSchema& OpRegistry::AddFusedTwin(const std::string& type) {
  OpSchema& twin = Add("fused_" + type, "") = Get(type);
  twin.type = "fused_" + type;
  schemas_.at(type).FusesInto(twin.type);
  return twin.Family(OpFamily::kOther).Internal();
}

const OpSchema* OpRegistry::Find(const std::string& type) const {
  const auto found = schemas_.find(type);
  return found != schemas_.end() ? &found->second : nullptr;
}

const OpSchema& OpRegistry::Get(const std::string& type) const {
  const OpSchema* schema = Find(type);
  if (schema == nullptr) Fail("there is no op \"", type, "\"", DidYouMean(type, Types()));
  return *schema;
}

std::vector<std::string> OpRegistry::Types() const {
  std::vector<std::string> types;
  for (const auto& [type, schema] : schemas_) types.push_back(type);
  return types;
}

}  // namespace sparsefluid
