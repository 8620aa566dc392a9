#include "paddle/io/program_codec.h"

#include <glog/logging.h>

#include <climits>
#include <optional>

#include "paddle/framework/op_registry.h"
#include "sparsefluid_program.pb.h"

namespace sparsefluid {
namespace {

using google::protobuf::RepeatedPtrField;

constexpr int kLoDTensorCode = 7;
constexpr int kSelectedRowsCode = 8;

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

void Encode(const VarDesc& var, proto::VarDesc& wire) {
  wire.set_name(var.name);
  wire.set_persistable(var.persistable);
  wire.set_is_parameter(var.is_parameter);
  wire.set_stop_gradient(var.stop_gradient);
  proto::VarType& type = *wire.mutable_type();
  const bool dense = var.kind == VarKind::kLoDTensor;
  type.set_type(dense ? kLoDTensorCode : kSelectedRowsCode);
  if (dense) type.mutable_lod_tensor()->set_lod_level(var.lod_level);
  auto& tensor =
      dense ? *type.mutable_lod_tensor()->mutable_tensor() : *type.mutable_selected_rows();
  tensor.set_data_type(FluidCodeOf(var.dtype));
  tensor.mutable_dims()->Add(var.dims.begin(), var.dims.end());
}

VarDesc Decode(const proto::VarDesc& wire) {
  const proto::VarType& type = wire.type();
  const bool dense = type.type() == kLoDTensorCode;
  Require(dense || type.type() == kSelectedRowsCode, "variable \"", wire.name(), "\" is of kind ",
          type.type(), ", which is neither a LoDTensor nor a SelectedRows");
  const proto::TensorDesc& tensor = dense ? type.lod_tensor().tensor() : type.selected_rows();
  return {wire.name(),
          dense ? VarKind::kLoDTensor : VarKind::kSelectedRows,
          DTypeWithFluidCode(tensor.data_type()),
          Dims(tensor.dims().data(), tensor.dims().data() + tensor.dims_size()),
          type.lod_tensor().lod_level(),
          wire.persistable(),
          wire.is_parameter(),
          wire.stop_gradient()};
}

void Encode(const std::string& name, const Attribute& value, proto::Attr& wire) {
  const Overloaded store{
      [&](bool held) { return wire.set_b(held), proto::Attr::BOOLEAN; },
      [&](int32_t held) { return wire.set_i(held), proto::Attr::INT; },
      [&](int64_t held) { return wire.set_l(held), proto::Attr::LONG; },
      [&](double held) { return wire.set_f(static_cast<float>(held)), proto::Attr::FLOAT; },
      [&](const std::string& held) { return wire.set_s(held), proto::Attr::STRING; },
      [&](const std::vector<int32_t>& held) {
        return wire.mutable_ints()->Add(held.begin(), held.end()), proto::Attr::INTS;
      },
      [&](const std::vector<int64_t>& held) {
        return wire.mutable_longs()->Add(held.begin(), held.end()), proto::Attr::LONGS;
      },
      [&](const std::vector<double>& held) {
        return wire.mutable_floats()->Add(held.begin(), held.end()), proto::Attr::FLOATS;
      }};
  wire.set_name(name);
  wire.set_type(std::visit(store, value));
}

std::optional<Attribute> Decode(const proto::Attr& wire) {
  switch (wire.type()) {
    case proto::Attr::BOOLEAN:
      return wire.b();
    case proto::Attr::INT:
      return wire.i();
    case proto::Attr::LONG:
      return wire.l();
    case proto::Attr::FLOAT:
      return double{wire.f()};
    case proto::Attr::STRING:
      return wire.s();
    case proto::Attr::INTS:
      return std::vector<int32_t>(wire.ints().begin(), wire.ints().end());
    case proto::Attr::LONGS:
      return std::vector<int64_t>(wire.longs().begin(), wire.longs().end());
    case proto::Attr::FLOATS:
      return std::vector<double>(wire.floats().begin(), wire.floats().end());
    default:
      return std::nullopt;
  }
}

void Encode(const SlotMap& slots, RepeatedPtrField<proto::Slot>& wire) {
  for (const auto& [name, variables] : slots) {
    proto::Slot& slot = *wire.Add();
    slot.set_parameter(name);
    slot.mutable_arguments()->Add(variables.begin(), variables.end());
  }
}

SlotMap Decode(const RepeatedPtrField<proto::Slot>& wire) {
  SlotMap slots;
  for (const proto::Slot& slot : wire) {
    slots[slot.parameter()].assign(slot.arguments().begin(), slot.arguments().end());
  }
  return slots;
}

void Encode(const OpDesc& op, proto::OpDesc& wire) {
  wire.set_type(op.type);
  Encode(op.inputs, *wire.mutable_inputs());
  Encode(op.outputs, *wire.mutable_outputs());
  for (const auto& [name, value] : op.attrs) Encode(name, value, *wire.add_attrs());
  Encode("op_role", static_cast<int32_t>(op.role), *wire.add_attrs());
  if (op.origin.empty()) return;
  proto::Attr& stack = *wire.add_attrs();
  stack.set_name("op_callstack");
  stack.set_type(proto::Attr::STRINGS);
  stack.add_strings(op.origin);
}

// Fluid's roles are bits, and it has more of them.
OpRole RoleFromBits(int32_t bits) {
  const auto has = [&](OpRole role) { return (bits & static_cast<int32_t>(role)) != 0; };
  if (has(OpRole::kOptimize)) return OpRole::kOptimize;
  return has(OpRole::kBackward) ? OpRole::kBackward : OpRole::kForward;
}

OpDesc Decode(const proto::OpDesc& wire) {
  OpDesc op{wire.type(), Decode(wire.inputs()), Decode(wire.outputs())};
  const OpSchema* schema = OpRegistry::Global().Find(op.type);
  for (const proto::Attr& attr : wire.attrs()) {
    const std::optional<Attribute> value = Decode(attr);
    if (attr.name() == "op_role") {
      op.role = RoleFromBits(attr.i());
    } else if (attr.name() == "op_callstack") {
      if (attr.strings_size() == 1) op.origin = attr.strings(0);
    } else if (schema != nullptr && schema->FindAttr(attr.name()) != nullptr) {
      Require(value.has_value(), op.type, ": ", attr.name(), " has the wrong type");
      op.attrs[attr.name()] = *value;
    } else {
      VLOG(1) << "ignoring the attribute " << attr.name() << " of " << op.type;
    }
  }
  if (schema != nullptr) schema->Normalize(op);
  return op;
}

}  // namespace

std::string SerializeProgram(const Program& program) {
  proto::ProgramDesc wire;
  wire.mutable_version()->set_version(0);
  proto::BlockDesc& block = *wire.add_blocks();
  block.set_idx(0);
  block.set_parent_idx(-1);
  for (const VarDesc& var : program.vars()) Encode(var, *block.add_vars());
  for (const OpDesc& op : program.ops()) Encode(op, *block.add_ops());
  return wire.SerializeAsString();
}

Program ParseProgram(std::string_view bytes) {
  proto::ProgramDesc wire;
  Require(bytes.size() <= INT_MAX &&
              wire.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
              wire.IsInitialized() && wire.blocks_size() > 0,
          "these bytes are not a serialized program, or are cut short");
  Require(wire.blocks_size() == 1, "the program has ", wire.blocks_size(),
          " blocks, but control flow is not supported");
  Program program;
  for (const proto::VarDesc& var : wire.blocks(0).vars()) program.AddVar(Decode(var));
  for (const proto::OpDesc& op : wire.blocks(0).ops()) program.AppendUncheckedOp(Decode(op));
  return program;
}

}  // namespace sparsefluid
