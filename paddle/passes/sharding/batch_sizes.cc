#include "paddle/passes/sharding/batch_sizes.h"

#include <algorithm>

#include "paddle/distributed/process_group.h"
#include "paddle/passes/dataflow.h"

namespace sparsefluid {

bool BatchSizes::Concern(const OpDesc& op) const {
  if (IsA(OpFamily::kSizes, op))
    return program_.PlacementOf(InputOf(op, "Input")) == Placement::kBatchSharded;
  return std::ranges::any_of(NamesIn(op.inputs),
                             [&](const std::string& name) { return sizes_.contains(name); });
}

bool BatchSizes::Take(const OpDesc& op, const BatchRule& rule) {
  const std::vector<std::string> inputs = NamesIn(op.inputs);
  const std::vector<std::string> outputs = NamesIn(op.outputs);
  const VarDesc& out = program_.declared(outputs.at(0));
  const bool measures = IsA(OpFamily::kSizes, op);
  const auto is_steady = [&](const std::string& name) {
    return name != out.name && !program_.declared(name).persistable &&
           program_.PlacementOf(name) == Placement::kReplicated;
  };
  const bool gives_size = outputs.size() == 1 && IsInteger(out.dtype) && !out.persistable &&
                          out.dims.numel() != kUnknown;
  if (!measures && !(gives_size && std::ranges::all_of(inputs, is_steady))) return false;
  if (measures && transposed_.contains(inputs[0]) &&
      std::ranges::count(program_.declared(inputs[0]).dims, kUnknown) > 1) {
    FailIn(op, Str("cannot tell which axis of \"", inputs[0],
                   "\" the ranks share; take the shape before transposing"));
  }
  program_.SetPlacement(out.name, Placement::kReplicated);

  const auto first = sizes_.find(inputs[0]);
  const int64_t varying = first != sizes_.end() ? first->second.batch_entry : -1;
  if (varying >= 0 && (varying < rule.first_row || varying >= rule.end_row)) {
    OpDesc alike_everywhere = op;
    alike_everywhere.inputs.begin()->second = {Own(inputs[0])};
    program_.Add(std::move(alike_everywhere));
  } else {
    sizes_[out.name] = {op, measures ? rule.batch_entry : -1};
  }
  return true;
}

bool BatchSizes::Supply(OpDesc& op, const BatchRule& rule) {
  bool reads_own = false;
  for (const InputSchema& input : SchemaOf(op).inputs) {
    if (!op.inputs.contains(input.name)) continue;
    for (std::string& name : op.inputs.at(input.name)) {
      if (sizes_.contains(name) && rule.takes_own_sizes && !input.rules.gives.empty()) {
        name = Own(name);
        reads_own = true;
      } else {
        SupplyWhole(name);
      }
    }
  }
  for (const std::string& name : NamesIn(op.outputs)) sizes_.erase(name);
  return reads_own;
}

std::string BatchSizes::Own(const std::string& name) {
  const auto size = sizes_.find(name);
  if (size == sizes_.end()) return name;
  std::string own = name + "@OWN";
  if (std::exchange(size->second.has_own, true)) return own;
  OpDesc op = size->second.op;
  for (auto& [slot, names] : op.inputs) {
    for (std::string& input : names) input = Own(input);
  }
  op.outputs.begin()->second = {own};
  program_.Add(std::move(op));
  return own;
}

void BatchSizes::SupplyWhole(const std::string& name) {
  const auto found = sizes_.find(name);
  if (found == sizes_.end() || std::exchange(found->second.has_whole, true)) return;
  const Size& size = found->second;
  if (size.batch_entry < 0) {
    for (const std::string& input : NamesIn(size.op.inputs)) SupplyWhole(input);
    return program_.Add(size.op);
  }
  // Every rank adds its batch size, and the first rank alone adds the sizes that all have.
  const VarDesc& var = program_.declared(name);
  std::vector<int64_t> counted(var.dims[0], ProcessGroup::Current().rank() == 0 ? 1 : 0);
  if (size.batch_entry < var.dims[0]) counted[size.batch_entry] = 1;
  const int32_t int64_code = FluidCodeOf(DType::kInt64);
  const std::string mask = program_.Add(
      "assign_value", {}, name + "@COUNTED",
      {{"shape", std::vector{var.dims[0]}}, {"dtype", int64_code}, {"int64_values", counted}});
  const std::string wide =
      program_.Add("cast", {{"X", {Own(name)}}}, name + "@WIDE", {{"out_dtype", int64_code}});
  program_.Add("elementwise_mul", {{"X", {wide}}, {"Y", {mask}}}, LocalName(name + "@SUM"));
  program_.Add("cast", {{"X", {program_.SumOverRanks(name + "@SUM")}}}, name,
               {{"out_dtype", FluidCodeOf(var.dtype)}});
}

void BatchSizes::FollowAxes(const OpDesc& op, const BatchRule& rule) {
  const auto is_transposed = [&](const std::string& name) { return transposed_.contains(name); };
  if (!rule.moves_first_axis && std::ranges::none_of(NamesIn(op.inputs), is_transposed)) return;
  for (const std::string& name : NamesIn(op.outputs)) transposed_.insert(name);
}

}  // namespace sparsefluid
