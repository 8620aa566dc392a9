#include "paddle/framework/program/program.h"

#include "paddle/executor/training.h"
#include "paddle/framework/schema/op_registry.h"
#include "paddle/io/fluid/program_codec.h"
#include "paddle/passes/backward.h"
#include "paddle/passes/sharding/shard.h"
#include "paddle/pybind/bindings.h"

namespace sparsefluid::pybind {
namespace {

void ConstructOp(OpDesc* op, const std::string& type, const SlotMap& inputs, const SlotMap& outputs,
                 const std::map<std::string, nb::object>& attrs, OpRole role,
                 const std::string& origin) {
  OpDesc desc{type, inputs, outputs, {}, role, origin};
  const OpSchema& schema = OpRegistry::Global().Get(type);
  for (const auto& [name, value] : attrs) {
    if (schema.IsIgnored(name) || nb::try_cast(value, desc.attrs[name])) continue;
    if (schema.FindAttr(name) != nullptr)
      FailIn(desc, Str(name, " cannot be ", nb::repr(value).c_str()));
  }
  schema.Normalize(desc);
  new (op) OpDesc(std::move(desc));
}

void ConstructVar(VarDesc* var, const std::string& name, VarKind kind, const std::string& dtype,
                  const std::vector<int64_t>& shape, int lod_level, bool persistable,
                  bool is_parameter, bool stop_gradient) {
  new (var) VarDesc{name,      kind,        DTypeNamed(dtype), Dims(shape),
                    lod_level, persistable, is_parameter,      stop_gradient};
}

template <class Slot>
nb::class_<Slot> BindSlot(nb::module_& m, const char* name) {
  return nb::class_<Slot>(m, name)
      .def_ro("name", &Slot::name)
      .def_ro("doc", &Slot::doc)
      .def_prop_ro("is_list", [](const Slot& slot) { return slot.rules.list; })
      .def_prop_ro("optional", [](const Slot& slot) { return slot.rules.optional; });
}

void BindSchemas(nb::module_& m) {
  BindSlot<InputSchema>(m, "InputSchema").def_prop_ro("gives", [](const InputSchema& input) {
    return std::string(input.rules.gives);
  });
  BindSlot<OutputSchema>(m, "OutputSchema");
  nb::class_<AttrSchema>(m, "AttrSchema")
      .def_ro("name", &AttrSchema::name)
      .def_ro("doc", &AttrSchema::doc)
      .def_prop_ro("default", [](const AttrSchema& attr) { return Show(attr.default_value); });
  nb::class_<OpSchema>(m, "OpSchema")
      .def_ro("doc", &OpSchema::doc)
      .def_ro("inputs", &OpSchema::inputs, nb::rv_policy::copy)
      .def_ro("outputs", &OpSchema::outputs, nb::rv_policy::copy)
      .def_ro("attrs", &OpSchema::attrs, nb::rv_policy::copy)
      .def_prop_ro("has_gradient", [](const OpSchema& op) { return op.grad != nullptr; })
      .def_ro("internal", &OpSchema::internal)
      .def_prop_ro("is_gradient", [](const OpSchema& op) { return op.forward != nullptr; });
  m.def(
      "schema", [](const std::string& type) { return &OpRegistry::Global().Get(type); },
      nb::rv_policy::reference);
  m.def("op_types", [] { return OpRegistry::Global().Types(); });
  m.def("fluid_code_of", [](const std::string& dtype) { return FluidCodeOf(DTypeNamed(dtype)); });
}

void BindDescriptions(nb::module_& m) {
  using namespace nb::literals;
  nb::enum_<OpRole>(m, "OpRole")
      .value("FORWARD", OpRole::kForward)
      .value("BACKWARD", OpRole::kBackward)
      .value("OPTIMIZE", OpRole::kOptimize);
  nb::class_<OpDesc>(m, "OpDesc")
      .def("__init__", ConstructOp)
      .def("__str__", [](const OpDesc& op) { return ToString(op); })
      .def_ro("type", &OpDesc::type)
      .def_ro("inputs", &OpDesc::inputs)
      .def_ro("outputs", &OpDesc::outputs)
      .def_ro("attrs", &OpDesc::attrs)
      .def_ro("role", &OpDesc::role)
      .def_ro("origin", &OpDesc::origin);
  nb::class_<VarDesc>(m, "VarDesc")
      .def("__init__", ConstructVar, "name"_a, "kind"_a, "dtype"_a, "shape"_a, "lod_level"_a = 0,
           "persistable"_a = false, "is_parameter"_a = false, "stop_gradient"_a = false)
      .def("__str__", [](const VarDesc& var) { return ToString(var); })
      .def_ro("name", &VarDesc::name)
      .def_ro("kind", &VarDesc::kind)
      .def_prop_ro("dtype", [](const VarDesc& var) { return ToString(var.dtype); })
      .def_prop_ro("shape",
                   [](const VarDesc& var) { return std::vector(var.dims.begin(), var.dims.end()); })
      .def_ro("lod_level", &VarDesc::lod_level)
      .def_ro("persistable", &VarDesc::persistable)
      .def_ro("is_parameter", &VarDesc::is_parameter)
      .def_ro("stop_gradient", &VarDesc::stop_gradient);
  nb::class_<OptimizerState>(m, "OptimizerState")
      .def_ro("input", &OptimizerState::input)
      .def_ro("output", &OptimizerState::output)
      .def_ro("stem", &OptimizerState::stem)
      .def_prop_ro("shape",
                   [](const OptimizerState& state) {
                     return std::vector(state.dims.begin(), state.dims.end());
                   })
      .def_ro("initial", &OptimizerState::initial)
      .def_ro("is_by_row", &OptimizerState::is_by_row);
  m.def("optimizer_states", StatesFor);
}

}  // namespace

void BindProgram(nb::module_& m) {
  BindSchemas(m);
  BindDescriptions(m);
  nb::class_<Program>(m, "Program")
      .def(nb::init<>())
      .def("__str__", [](const Program& program) { return ToString(program); })
      .def("copy", [](const Program& program) { return program; })
      .def("for_test", &Program::ForTest)
      .def_prop_rw("sharding", &Program::sharding, &Program::set_sharding, nb::rv_policy::copy)
      .def_prop_rw(
          "matmul_precision",
          [](const Program& program) { return ToString(program.matmul_precision()); },
          [](Program& program, const std::string& name) {
            program.set_matmul_precision(PrecisionNamed(name));
          })
      .def("sharded", ShardProgram)
      .def("vars", &Program::vars, nb::rv_policy::copy)
      .def("ops", &Program::ops, nb::rv_policy::copy)
      .def("ops_from",
           [](const Program& program, uint32_t first) {
             const std::vector<OpDesc>& ops = program.ops();
             return std::vector(ops.begin() + std::min<int64_t>(first, std::ssize(ops)), ops.end());
           })
      .def("var", &Program::Var, nb::rv_policy::copy)
      .def("has_var", [](const Program& program,
                         const std::string& name) { return program.FindVar(name) != nullptr; })
      .def("add_var", &Program::AddVar)
      .def("set_persistable", [](Program& program, const std::string& name,
                                 bool value) { program.MutableVar(name).persistable = value; })
      .def("set_stop_gradient", [](Program& program, const std::string& name,
                                   bool value) { program.MutableVar(name).stop_gradient = value; })
      .def("append_op", &Program::AppendOp)
      .def("mark", &Program::mark)
      .def("roll_back", &Program::RollBack)
      .def(
          "append_backward",
          [](Program& program, const std::string& loss,
             const std::optional<std::vector<std::string>>& parameters,
             const std::set<std::string>& constants) {
            return AppendBackward(program, loss, {parameters, constants});
          },
          nb::arg("loss"), nb::arg("parameters").none(), nb::arg("constants"))
      .def("serialize",
           [](const Program& program) {
             const std::string bytes = SerializeProgram(program);
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def_static("parse", [](const nb::bytes& bytes) {
        return ParseProgram({bytes.c_str(), bytes.size()});
      });
}

}  // namespace sparsefluid::pybind
