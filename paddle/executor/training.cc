#include "paddle/executor/training.h"

#include <cmath>

#include "paddle/distributed/shards.h"
#include "paddle/framework/schema/op_registry.h"
#include "paddle/io/checkpoint/folder.h"
#include "paddle/io/checkpoint/load.h"

namespace sparsefluid {
namespace {

const OpSchema& OptimizerNamed(const std::string& type) {
  const OpSchema& schema = OpRegistry::Global().Get(type);
  Require(schema.family == OpFamily::kOptimizer, "the op \"", type, "\" is no optimizer");
  return schema;
}

// Declares a persistable constant in both programs, and returns its name.
std::string AddConstantState(Program& main, Program& startup, const std::string& stem, DType dtype,
                             const Dims& dims, double value) {
  VarDesc var{.dtype = dtype, .dims = dims, .persistable = true, .stop_gradient = true};
  for (int number = 0; var.name.empty() || main.FindVar(var.name) || startup.FindVar(var.name);) {
    var.name = Str(stem, "_", number++);
  }
  main.AddVar(var);
  startup.AddVar(var);
  startup.AppendOp({"fill_constant",
                    {},
                    {{"Out", {var.name}}},
                    {{"shape", std::vector<int64_t>(dims.begin(), dims.end())},
                     {"dtype", FluidCodeOf(dtype)},
                     {"value", value},
                     {"str_value", ToString(value)}}});
  return var.name;
}

std::string AddLearningRate(Program& main, Program& startup, const Optimizer& optimizer,
                            DType dtype) {
  if (const auto* const name = std::get_if<std::string>(&optimizer.learning_rate)) return *name;
  const double rate = std::get<double>(optimizer.learning_rate);
  Require(rate >= 0 && std::isfinite(rate), "the learning rate cannot be ", rate);
  return AddConstantState(main, startup, "learning_rate", dtype, {1}, rate);
}

std::vector<VarDesc> PersistablesOf(const Program& program) {
  std::vector<VarDesc> vars = program.vars();
  std::erase_if(vars, [](const VarDesc& var) { return !var.persistable; });
  return vars;
}

}  // namespace

void AddParameter(Program& main, Program& startup, const std::string& name,
                  const std::string& initializer, AttributeMap attrs) {
  Require(main.FindVar(name) == nullptr && startup.FindVar(name) == nullptr,
          "the program already has a variable \"", name, "\"");
  startup.AppendOp({initializer, {}, {{"Out", {name}}}, std::move(attrs)});
  VarDesc& parameter = startup.MutableVar(name);
  parameter.persistable = parameter.is_parameter = true;
  main.AddVar(parameter);
}

std::vector<std::string> Minimize(Program& main, Program& startup, const std::string& loss,
                                  const Optimizer& optimizer, const BackwardOptions& options) {
  OptimizerNamed(optimizer.type);
  Program new_main = main;
  Program new_startup = startup;
  std::vector<std::string> parameters = AppendBackward(new_main, loss, options);
  Require(!parameters.empty(), "the loss \"", loss, "\" depends on nothing that can be trained");

  std::map<DType, std::string> rates;
  for (const std::string& name : parameters) {
    const VarDesc parameter = new_main.Var(name);
    std::string& rate = rates[parameter.dtype];
    if (rate.empty()) rate = AddLearningRate(new_main, new_startup, optimizer, parameter.dtype);
    OpDesc update{optimizer.type,
                  {{"Param", {name}}, {"Grad", {GradName(name)}}, {"LearningRate", {rate}}},
                  {{"ParamOut", {name}}},
                  optimizer.attrs,
                  OpRole::kOptimize};
    for (const OptimizerState& state : StatesFor(parameter, optimizer.type, optimizer.attrs)) {
      update.inputs[state.input] = update.outputs[state.output] = {AddConstantState(
          new_main, new_startup, state.stem, parameter.dtype, state.dims, state.initial)};
    }
    new_main.AppendOp(std::move(update));
  }
  main = std::move(new_main);
  startup = std::move(new_startup);
  return parameters;
}

std::vector<OptimizerState> StatesFor(const VarDesc& parameter, const std::string& type,
                                      const AttributeMap& attrs) {
  const OpSchema& schema = OptimizerNamed(type);
  const auto initial_of = [&](const StateSchema& state) {
    const AttrSchema* const attr = schema.FindAttr(state.initial_attr);
    if (attr == nullptr) return 0.0;
    const Attribute& value =
        attrs.contains(attr->name) ? attrs.at(attr->name) : attr->default_value;
    if (const double* const exact = std::get_if<double>(&value)) return *exact;
    const std::optional<Attribute> number = Converted(value, 0.0);
    if (!number) Fail(type, ": ", attr->name, " must be a number, not ", Show(value));
    return std::get<double>(*number);
  };
  std::vector<OptimizerState> states;
  for (const StateSchema& state : schema.states) {
    const bool is_by_row = state.extent != StateSchema::kOneNumber;
    if (is_by_row && parameter.kind == VarKind::kSelectedRows) continue;
    const Dims dims = !is_by_row                              ? Dims{1}
                      : state.extent == StateSchema::kEachRow ? parameter.dims.First(1)
                                                              : parameter.dims;
    states.push_back({state.input, state.output, Str(parameter.name, "_", state.name), dims,
                      initial_of(state), is_by_row});
  }
  return states;
}

int64_t SaveCheckpoint(const std::filesystem::path& folder, const Program& program,
                       const Scope& scope, const checkpoint::SaveOptions& options) {
  return checkpoint::Save(folder, scope, PersistablesOf(program), options, RanksOf(scope));
}

bool HasCheckpoint(const std::filesystem::path& folder) {
  return !checkpoint::Folder(folder).Numbers().empty();
}

std::string LoadCheckpoint(const std::filesystem::path& folder, const Program& program,
                           const Scope& scope, Place place, std::optional<int64_t> number) {
  if (program.sharding()) scope.Divide(*program.sharding());
  return checkpoint::Load(folder, scope, PersistablesOf(program), place, number, RanksOf(scope));
}

}  // namespace sparsefluid
