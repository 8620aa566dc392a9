#include "paddle/framework/schema/grad_builder.h"

#include "paddle/framework/schema/op_registry.h"

namespace sparsefluid {

void GradBuilder::AddDerivedOp() {
  const OpSchema& schema = OpRegistry::Global().Get(forward().type + "_grad");
  const auto forward_slot = [](const std::string& name) { return name.substr(0, name.find('@')); };
  OpDesc op{.type = schema.type, .inputs = forward().inputs, .attrs = forward().attrs};
  for (const InputSchema& input : schema.inputs) {
    const std::string slot = forward_slot(input.name);
    if (!forward().outputs.contains(slot)) continue;
    op.inputs[input.name] = slot == input.name ? forward().outputs.at(slot) : OutputGrads(slot);
  }
  for (const OutputSchema& output : schema.outputs) {
    op.outputs[output.name] = InputGrads(forward_slot(output.name));
  }
  if (!NamesIn(op.outputs).empty()) Add(std::move(op));
}

}  // namespace sparsefluid
