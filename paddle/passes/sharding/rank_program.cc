#include "paddle/passes/sharding/rank_program.h"

#include <algorithm>
#include <numeric>

#include "paddle/distributed/process_group.h"
#include "paddle/distributed/shards.h"
#include "paddle/framework/schema/op_registry.h"
#include "paddle/passes/dataflow.h"
#include "paddle/passes/sharding/overlap.h"
#include "paddle/passes/sharding/waves.h"

namespace sparsefluid {

RankProgram::RankProgram(const Program& whole, const Sharding& sharding)
    : whole_(whole), sharding_(sharding), result_(whole) {
  result_.ReplaceOps({});
  for (const auto& [name, shard_spec] : sharding) {
    if (ShardSpecOf(name) == nullptr || shard_spec.height == 0) continue;
    result_.MutableVar(name).dims[0] = OwnShard(shard_spec.height).size();
  }
}

const ShardSpec* RankProgram::ShardSpecOf(const std::string& name) const {
  const auto found = sharding_.find(name);
  const VarDesc* const var = whole_.FindVar(name);
  return found != sharding_.end() && var != nullptr && var->persistable ? &found->second : nullptr;
}

Placement RankProgram::PlacementOf(const std::string& name) const {
  const VarDesc& var = declared(name);
  if (const auto found = placements_.find(name); found != placements_.end()) return found->second;
  if (var.persistable)
    return ShardSpecOf(name) != nullptr ? Placement::kRowSharded : Placement::kReplicated;
  return IsOfTheBatch(var) ? Placement::kBatchSharded : Placement::kReplicated;
}

void RankProgram::SetPlacement(const std::string& name, Placement placement) {
  placements_[name] = placement;
  // Its declaration is of the whole, so the op that writes it must declare it anew.
  if (placement == Placement::kRowSharded && !declared(name).persistable)
    result_.MutableVar(name).dims = {};
}

void RankProgram::Add(OpDesc op) {
  op.role = source_->role;
  op.origin = source_->origin;
  const std::vector<std::string> outputs = NamesIn(op.outputs);
  const auto is_declared = [&](const std::string& name) {
    return result_.FindVar(name) != nullptr && result_.Var(name).dims.rank() > 0;
  };
  if (!std::all_of(outputs.begin(), outputs.end(), is_declared)) return result_.AppendOp(op);
  OpRegistry::Global().Get(op.type).Normalize(op);
  result_.AppendUncheckedOp(op);
}

std::string RankProgram::Add(const char* type, SlotMap inputs, const std::string& out,
                             AttributeMap attrs) {
  Add({type, std::move(inputs), {{"Out", {out}}}, std::move(attrs)});
  return out;
}

std::string RankProgram::SumOverRanks(const std::string& name) {
  Add({"exchange", {{"Terms", {LocalName(name)}}}, {{"Sums", {name}}}});
  return name;
}

Placement RankProgram::ReducePartial(const std::string& name) {
  if (PlacementOf(name) != Placement::kPartial) return PlacementOf(name);
  if (const ShardSpec* shard_spec = ShardSpecOf(ForwardName(name))) {
    SendToOwners(name, *shard_spec);
    return Placement::kRowSharded;
  }
  if (result_.Var(LocalName(name)).kind == VarKind::kLoDTensor) {
    SumOverRanks(name);
  } else {
    const std::vector<std::string> copies(ProcessGroup::Current().size(), Merged(name));
    Add("sum", {{"X", {ExchangeRows(name, copies)}}}, name);
  }
  return placements_[name] = Placement::kReplicated;
}

void RankProgram::SumPartials(const OpDesc& sum) {
  const std::string& total = OutputOf(sum, "Out");
  std::vector<std::string> terms = sum.inputs.at("X");
  for (std::string& term : terms) term = LocalName(term);
  const ShardSpec* const shard_spec = ShardSpecOf(ForwardName(total));
  Add("sum", {{"X", terms}}, LocalName(total),
      {{"height", shard_spec != nullptr ? shard_spec->height : -1}});
  SetPlacement(total, Placement::kPartial);
  merged_.insert(total);
}

std::string RankProgram::OffsetsOf(const std::string& name) {
  std::string offsets = name + "@OFFSETS";
  if (result_.FindVar(offsets) != nullptr) return offsets;
  Add("count_numbers", {{"X", {name}}}, LocalName(offsets),
      {{"dtype", FluidCodeOf(DType::kInt64)}, {"for_offsets", true}});
  return SumOverRanks(offsets);
}

Program RankProgram::Finish() && {
  std::vector<OpDesc> kept;
  for (auto op = result_.ops().rbegin(); op != result_.ops().rend(); ++op) {
    const std::vector<std::string> outputs = NamesIn(op->outputs);
    if (outputs.size() == 1 && replaced_.contains(outputs[0])) continue;
    for (const std::string& name : NamesIn(op->inputs)) replaced_.erase(name);
    kept.push_back(*op);
  }
  result_.ReplaceOps(JoinCollectives({kept.rbegin(), kept.rend()}));
  SplitLargeSums(result_);
  return std::move(result_);
}

std::string RankProgram::ExchangeRows(const std::string& name, std::vector<std::string> parts) {
  Add({"exchange", {{"Parts", std::move(parts)}}, {{"Received", {name + "@RECEIVED"}}}});
  return name + "@RECEIVED";
}

void RankProgram::SendToOwners(const std::string& gradient, const ShardSpec& shard_spec) {
  const std::optional<PulledGradient> pulled =
      FindPulledGradient(result_.ops(), ForwardName(gradient), LocalName(gradient));
  std::vector<std::string> terms = {pulled ? SendAsPulled(gradient, *pulled)
                                           : SendWithKeys(gradient, shard_spec)};
  if (declared(gradient).kind == VarKind::kLoDTensor) {
    terms.push_back(Add("fill_zeros_like", {{"X", {ForwardName(gradient)}}}, gradient + "@ZEROS"));
  }
  SetPlacement(gradient, Placement::kRowSharded);
  Add("sum", {{"X", terms}}, gradient);
}

std::string RankProgram::SendWithKeys(const std::string& gradient, const ShardSpec& shard_spec) {
  std::vector<std::string> parts(ProcessGroup::Current().size());
  for (size_t rank = 0; rank < parts.size(); ++rank) parts[rank] = Str(gradient, "@TO@", rank);
  OpDesc split{"split_by_partition", {{"X", {Merged(gradient)}}}, {{"Out", parts}}};
  if (shard_spec.height > 0) {
    std::vector<int64_t> heights = ShardEnds(shard_spec.height, ProcessGroup::Current().size());
    std::adjacent_difference(heights.begin(), heights.end(), heights.begin());
    split.type = "split_selected_rows";
    split.attrs["height_sections"] = heights;
  }
  Add(split);
  return ExchangeRows(gradient, parts);
}

// The owner takes what returns as the gradient of the lookup that it made.
std::string RankProgram::SendAsPulled(const std::string& gradient, PulledGradient pulled) {
  const std::string table = ForwardName(gradient), keys = InputOf(pulled.sum_by_key, "Keys");
  const std::string sums = gradient + "@BY_KEY", returned = gradient + "@RETURNED";
  std::string received = gradient + "@RECEIVED";
  replaced_.insert(pulled.replaced.begin(), pulled.replaced.end());
  pulled.sum_by_key.outputs["Out"] = {sums};
  pulled.sum_by_key.attrs["width"] = declared(table).dims[1];
  Add(pulled.sum_by_key);
  Add({"exchange",
       {{"Rows", {sums}}, {"Keys", {keys}}, {"Asked", {AskedName(keys)}}},
       {{"Returned", {returned}}}});
  Add({"lookup_table_v2_grad",
       {{"W", {table}}, {"Ids", {AskedName(keys)}}, {GradName("Out"), {returned}}},
       {{GradName("W"), {received}}},
       {{"is_sparse", true}}});
  return received;
}

// Merging first sends each id only once.
std::string RankProgram::Merged(const std::string& name) {
  if (merged_.contains(name)) return LocalName(name);
  const ShardSpec* const shard_spec = ShardSpecOf(ForwardName(name));
  return Add("sum", {{"X", {LocalName(name)}}}, name + "@MERGED",
             {{"height", shard_spec != nullptr ? shard_spec->height : -1}});
}

}  // namespace sparsefluid
