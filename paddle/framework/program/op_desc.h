// What a program says about one op and one variable.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "paddle/base/dims.h"
#include "paddle/base/dtype.h"
#include "paddle/framework/program/attribute.h"
#include "paddle/framework/variable.h"

namespace sparsefluid {

struct VarDesc {
  std::string name;
  VarKind kind = VarKind::kLoDTensor;
  DType dtype = DType::kFloat32;
  Dims dims;  // A SelectedRows has its height first. Empty until an op has written the variable.
  int lod_level = 0;
  bool persistable = false;  // Lives in the scope, from one run to the next.
  bool is_parameter = false;
  bool stop_gradient = false;
};

// The numbers are Fluid's.
enum class OpRole { kForward = 0, kBackward = 1, kOptimize = 2 };

// Variable names by slot. In a list of outputs, an empty name means that nobody wants that one.
using SlotMap = std::map<std::string, std::vector<std::string>>;

struct OpDesc {
  std::string type;
  SlotMap inputs;
  SlotMap outputs;
  AttributeMap attrs;
  OpRole role = OpRole::kForward;
  std::string origin;  // The user's line that added the op, for error messages.
  // Of a fused op: the user's ops that it stands for, which its errors name. Part i is the one that
  // entry i of each list of arguments came from.
  std::vector<OpDesc> parts;
};

inline std::string GradName(const std::string& name) { return name + "@GRAD"; }

// Every name in these slots.
std::vector<std::string> NamesIn(const SlotMap& slots);

std::string ToString(const VarDesc& var);
// Leaves out the attributes that have their default values.
std::string ToString(const OpDesc& op);

// Throws `problem` as an error of this op, or of one of its parts, with the line that it came from.
[[noreturn]] void FailIn(const OpDesc& op, std::string_view problem, size_t part = 0);
[[noreturn]] void FailIn(const OpDesc& op, const Error& error, size_t part = 0);

// What a fused op throws for a problem of a part other than the first.
struct PartError : Error {
  PartError(size_t number, const Error& error) : Error(error), part(number) {}
  size_t part;
};

// The variable in a slot that takes one.
inline const std::string& InputOf(const OpDesc& op, const std::string& slot) {
  return op.inputs.at(slot).at(0);
}
inline const std::string& OutputOf(const OpDesc& op, const std::string& slot) {
  return op.outputs.at(slot).at(0);
}

template <class T>
const T& AttrOf(const OpDesc& op, const std::string& name) {
  return std::get<T>(op.attrs.at(name));
}

}  // namespace sparsefluid
