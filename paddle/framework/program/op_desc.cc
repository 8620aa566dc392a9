#include "paddle/framework/program/op_desc.h"

#include "paddle/framework/schema/op_registry.h"

namespace sparsefluid {
namespace {

std::string ShowNames(const std::vector<std::string>& names) {
  return names.size() == 1 ? names[0] : ToString(names);
}

}  // namespace

std::vector<std::string> NamesIn(const SlotMap& slots) {
  std::vector<std::string> all;
  for (const auto& [slot, names] : slots) {
    for (const std::string& name : names) {
      if (!name.empty()) all.push_back(name);
    }
  }
  return all;
}

std::string ToString(const VarDesc& var) {
  return Str(var.name, ": ", var.kind, " ", var.dtype, var.dims,
             var.lod_level > 0 ? Str(" lod_level=", var.lod_level) : "",
             var.is_parameter  ? " parameter"
             : var.persistable ? " persistable"
                               : "");
}

std::string ToString(const OpDesc& op) {
  std::vector<std::string> arguments;
  for (const auto& [slot, names] : op.inputs) arguments.push_back(Str(slot, "=", ShowNames(names)));
  const OpSchema* schema = OpRegistry::Global().Find(op.type);
  for (const auto& [name, value] : op.attrs) {
    const AttrSchema* declared = schema != nullptr ? schema->FindAttr(name) : nullptr;
    if (declared != nullptr && declared->default_value == value) continue;
    arguments.push_back(Str(name, "=", Show(value)));
  }
  return Str(Join(NamesIn(op.outputs)), " = ", op.type, "(", Join(arguments), ")");
}

void FailIn(const OpDesc& op, std::string_view problem, size_t part) {
  FailIn(op, Error(std::string(problem)), part);
}

void FailIn(const OpDesc& op, const Error& error, size_t part) {
  if (!op.parts.empty()) FailIn(op.parts.at(part), error);
  throw error.Reworded(
      Str(op.type, ": ", error.what(), op.origin.empty() ? "" : "\n  added at ", op.origin));
}

}  // namespace sparsefluid
