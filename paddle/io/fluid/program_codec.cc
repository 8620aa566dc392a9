#include "paddle/io/fluid/program_codec.h"

#include <climits>
#include <optional>
#include <set>

#include "paddle/framework/schema/op_registry.h"
#include "sparsefluid_program.pb.h"

namespace sparsefluid {
namespace {

using google::protobuf::RepeatedPtrField;

constexpr int kProgramVersion = 1;
constexpr int kLoDTensorCode = 7;
constexpr int kSelectedRowsCode = 8;

// Fluid passes feeds and fetches through a list. The list's variable is named like its ops.
struct Port {
  const char* name;
  int list_code;
  bool is_feed;
};
constexpr Port kFeed{"feed", 9, true};
constexpr Port kFetch{"fetch", 10, false};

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
  Require(dense || type.type() == kSelectedRowsCode, "it is of kind ", type.type(),
          ", which is neither a LoDTensor nor a SelectedRows");
  const proto::TensorDesc& tensor = dense ? type.lod_tensor().tensor() : type.selected_rows();
  Dims dims;  // Fluid's `flatten` multiplies a -1 by the other sizes.
  for (const int64_t size : tensor.dims()) dims.Append(std::max(size, kUnknown));
  return {
      wire.name(),
      dense ? VarKind::kLoDTensor : VarKind::kSelectedRows,
      DTypeWithFluidCode(tensor.data_type()),
      dims,
      type.lod_tensor().lod_level(),
      wire.persistable(),
      wire.has_is_parameter() ? wire.is_parameter() : wire.persistable(),  // Fluid 1.x has none.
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

void Encode(Port port, const std::vector<std::string>& names, proto::BlockDesc& block) {
  if (names.empty()) return;
  proto::VarDesc& list = *block.add_vars();
  list.set_name(port.name);
  list.set_persistable(true);
  list.mutable_type()->set_type(port.list_code);
  for (int32_t column = 0; const std::string& name : names) {
    const OpDesc op{port.name,
                    {{"X", {port.is_feed ? port.name : name}}},
                    {{"Out", {port.is_feed ? name : port.name}}},
                    {{"col", column++}}};
    Encode(op, *block.add_ops());
  }
}

// Attributes of Paddle's that our ops lack and that would change their results, each with the value
// at which it does not. Null for any other name.
const Attribute* NeutralValueOf(const std::string& name) {
  static const AttributeMap neutral = {
      {"diag_num", int32_t{0}},                  // uniform_random
      {"head_number", int32_t{1}},               // matmul
      {"regularization_method", std::string()},  // momentum
      {"rescale_grad", 1.0},                     // momentum
      {"use_global_beta_pow", false},            // adam
      {"use_softmax", true},                     // softmax_with_cross_entropy
  };
  const auto found = neutral.find(name);
  return found != neutral.end() ? &found->second : nullptr;
}

// Whether it is false, zero or empty, as an option is that a program does not use.
bool IsSwitchedOff(const proto::Attr& attr) {
  const std::optional<Attribute> value = Decode(attr);
  if (!value) return attr.type() == proto::Attr::STRINGS && attr.strings_size() == 0;
  return std::visit([]<class T>(const T& held) { return held == T(); }, *value);
}

class Decoder {
 public:
  Model Decoded(const proto::ProgramDesc& wire) && {
    if (wire.blocks_size() > 1) problems_.insert("control flow is not supported");
    for (const proto::VarDesc& var : wire.blocks(0).vars()) AddVar(var);
    for (const proto::OpDesc& op : wire.blocks(0).ops()) AddOp(op);
    for (const auto& [column, name] : feeds_) model_.feeds.push_back(name);
    for (const auto& [column, name] : fetches_) model_.fetches.push_back(name);
    for (const proto::Checksum& checksum : wire.sparsefluid().checksums()) {
      model_.checksums[checksum.file()] = checksum.xxh3();
    }
    if (!problems_.empty()) {
      if (const std::string unknown = DescribeUnknownOps(model_.program); !unknown.empty()) {
        problems_.insert(unknown);
      }
      Fail(Join(problems_, "\n"));
    }
    return std::move(model_);
  }

 private:
  // Fluid's programs declare much that no op uses, so a bad declaration counts only when one does.
  void AddVar(const proto::VarDesc& wire) try {
    model_.program.AddVar(Decode(wire));
  } catch (const Error& error) {
    bad_vars_[wire.name()] = error.what();
  }

  void Use(const std::string& name) {
    if (const auto bad = bad_vars_.find(name); bad != bad_vars_.end()) {
      problems_.insert(Str("the variable \"", name, "\": ", bad->second));
    } else if (model_.program.FindVar(name) == nullptr) {
      problems_.insert(Str("the variable \"", name, "\" is not declared"));
    }
  }

  void AddOp(const proto::OpDesc& wire) try {
    OpDesc op{wire.type(), Decode(wire.inputs()), Decode(wire.outputs())};
    if (op.type == kFeed.name) return AddPort(wire, NamesIn(op.outputs), feeds_);
    if (op.type == kFetch.name) return AddPort(wire, NamesIn(op.inputs), fetches_);
    const OpSchema* schema = OpRegistry::Global().Find(op.type);
    for (const proto::Attr& attr : wire.attrs()) AddAttr(attr, schema, op);
    if (schema != nullptr) {
      Require(!schema->internal, op.type, " cannot be part of a stored program");
      schema->Normalize(op);
      for (const std::string& name : NamesIn(op.inputs)) Use(name);
      for (const std::string& name : NamesIn(op.outputs)) Use(name);
    }
    model_.program.AppendUncheckedOp(std::move(op));
  } catch (const Error& error) {
    problems_.insert(error.what());
  }

  void AddPort(const proto::OpDesc& wire, const std::vector<std::string>& names,
               std::map<int32_t, std::string>& by_column) {
    int32_t column = 0;
    for (const proto::Attr& attr : wire.attrs()) column = attr.name() == "col" ? attr.i() : column;
    Require(names.size() == 1 && by_column.emplace(column, names[0]).second, wire.type(),
            ": column ", column, " must have one variable");
    Use(names[0]);
  }

  void AddAttr(const proto::Attr& attr, const OpSchema* schema, OpDesc& op) {
    const std::string& name = attr.name();
    if (name == "op_role") {
      op.role = RoleFromBits(attr.i());
    } else if (name == "op_callstack") {
      if (attr.strings_size() == 1) op.origin = attr.strings(0);
    } else if (schema == nullptr) {
      return;
    } else if (schema->FindAttr(name) != nullptr) {
      const std::optional<Attribute> value = Decode(attr);
      Require(value.has_value(), op.type, ": ", name, " has the wrong type");
      op.attrs[name] = *value;
    } else if (name == "epmap" && attr.strings_size() > 0) {
      Fail(op.type, ": its table is on the parameter server ", attr.strings(0));
    } else if (const Attribute* neutral = NeutralValueOf(name)) {
      const std::optional<Attribute> value = Decode(attr);
      Require(value && Converted(*value, *neutral) == *neutral, op.type, ": ", name,
              " is supported only as ", Show(*neutral));
    } else if (!schema->IsIgnored(name)) {
      Require(IsSwitchedOff(attr), op.type, ": ", name, " is unknown, and may change its result; ",
              "save the program without it, as it was before any fusion or quantization");
    }
  }

  Model model_;
  std::map<int32_t, std::string> feeds_;
  std::map<int32_t, std::string> fetches_;
  std::map<std::string, std::string> bad_vars_;
  std::set<std::string> problems_;
};

}  // namespace

std::string SerializeModel(const Model& model) {
  proto::ProgramDesc wire;
  wire.mutable_version()->set_version(0);
  proto::BlockDesc& block = *wire.add_blocks();
  block.set_idx(0);
  block.set_parent_idx(-1);
  for (const VarDesc& var : model.program.vars()) Encode(var, *block.add_vars());
  Encode(kFeed, model.feeds, block);
  for (const OpDesc& op : model.program.ops()) Encode(op, *block.add_ops());
  Encode(kFetch, model.fetches, block);

  proto::Saved& saved = *wire.mutable_sparsefluid();
  saved.set_format_version(kProgramVersion);
  for (const auto& [file, digits] : model.checksums) {
    proto::Checksum& checksum = *saved.add_checksums();
    checksum.set_file(file);
    checksum.set_xxh3(digits);
  }
  return wire.SerializeAsString();
}

Model ParseModel(std::string_view bytes) {
  proto::ProgramDesc wire;
  Require(bytes.size() <= INT_MAX &&
              wire.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
              wire.IsInitialized() && wire.blocks_size() > 0,
          "these bytes are not a serialized program, or are cut short");
  Require(wire.sparsefluid().format_version() <= kProgramVersion, "the program has format version ",
          wire.sparsefluid().format_version(), ", which needs a newer sparsefluid");
  return Decoder().Decoded(wire);
}

}  // namespace sparsefluid
