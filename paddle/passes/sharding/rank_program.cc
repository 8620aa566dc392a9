#include "paddle/passes/sharding/rank_program.h"

#include <algorithm>
#include <numeric>

#include "paddle/distributed/process_group.h"
#include "paddle/distributed/shards.h"
#include "paddle/framework/schema/op_registry.h"
#include "paddle/passes/dataflow.h"
#include "paddle/passes/sharding/waves.h"

namespace sparsefluid {
namespace {

std::vector<std::string> OneForEachRank(const std::string& stem) {
  std::vector<std::string> names(Job::Current().size());
  for (size_t rank = 0; rank < names.size(); ++rank) names[rank] = Str(stem, rank);
  return names;
}

}  // namespace

RankProgram::RankProgram(const Program& whole, const Sharding& sharding)
    : whole_(whole), sharding_(sharding), result_(whole) {
  result_.ReplaceOps({});
  for (const auto& [name, division] : sharding) {
    if (DivisionOf(name) == nullptr || division.height == 0) continue;
    result_.MutableVar(name).dims[0] = OwnShard(division.height).size();
  }
}

const Division* RankProgram::DivisionOf(const std::string& name) const {
  const auto found = sharding_.find(name);
  const VarDesc* const var = whole_.FindVar(name);
  return found != sharding_.end() && var != nullptr && var->persistable ? &found->second : nullptr;
}

Spread RankProgram::SpreadOf(const std::string& name) const {
  const VarDesc& var = declared(name);
  if (const auto found = spreads_.find(name); found != spreads_.end()) return found->second;
  if (var.persistable) return DivisionOf(name) != nullptr ? Spread::kOwned : Spread::kSame;
  return IsOfTheBatch(var) ? Spread::kBatch : Spread::kSame;
}

void RankProgram::SetSpread(const std::string& name, Spread spread) {
  spreads_[name] = spread;
  // Its declaration is of the whole, so the op that writes it must declare it anew.
  if (spread == Spread::kOwned && !declared(name).persistable) result_.MutableVar(name).dims = {};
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

Spread RankProgram::Settle(const std::string& name) {
  if (SpreadOf(name) != Spread::kUnsummed) return SpreadOf(name);
  if (const Division* division = DivisionOf(ForwardName(name))) {
    SendToOwners(name, *division);
    return Spread::kOwned;
  }
  if (result_.Var(LocalName(name)).kind == VarKind::kLoDTensor) {
    Add("all_reduce", {{"X", {LocalName(name)}}}, name);
  } else {
    const std::vector<std::string> copies(Job::Current().size(), Merged(name));
    Add("sum", {{"X", ExchangeRows(name, copies)}}, name);
  }
  return spreads_[name] = Spread::kSame;
}

void RankProgram::SumTerms(const OpDesc& sum) {
  const std::string& total = OutputOf(sum, "Out");
  std::vector<std::string> terms = sum.inputs.at("X");
  for (std::string& term : terms) term = LocalName(term);
  const Division* const division = DivisionOf(ForwardName(total));
  Add("sum", {{"X", terms}}, LocalName(total),
      {{"height", division != nullptr ? division->height : -1}});
  SetSpread(total, Spread::kUnsummed);
  merged_.insert(total);
}

std::string RankProgram::OffsetsOf(const std::string& name) {
  std::string offsets = name + "@OFFSETS";
  if (result_.FindVar(offsets) != nullptr) return offsets;
  Add("count_numbers", {{"X", {name}}}, LocalName(offsets),
      {{"dtype", FluidCodeOf(DType::kInt64)}, {"for_offsets", true}});
  return Add("all_reduce", {{"X", {LocalName(offsets)}}}, offsets);
}

Program RankProgram::Finish() && {
  result_.ReplaceOps(JoinCollectives(result_.ops()));
  return std::move(result_);
}

std::vector<std::string> RankProgram::ExchangeRows(const std::string& name,
                                                   std::vector<std::string> parts) {
  std::vector<std::string> received = OneForEachRank(name + "@FROM@");
  Add({"exchange_selected_rows", {{"X", std::move(parts)}}, {{"Out", received}}});
  return received;
}

void RankProgram::SendToOwners(const std::string& gradient, const Division& division) {
  const std::vector<std::string> parts = OneForEachRank(gradient + "@TO@");
  OpDesc split{"split_by_partition", {{"X", {Merged(gradient)}}}, {{"Out", parts}}};
  if (division.height > 0) {
    std::vector<int64_t> heights = ShardEnds(division.height);
    std::adjacent_difference(heights.begin(), heights.end(), heights.begin());
    split.type = "split_selected_rows";
    split.attrs["height_sections"] = heights;
  }
  Add(split);
  std::vector<std::string> terms = ExchangeRows(gradient, parts);
  if (declared(gradient).kind == VarKind::kLoDTensor) {
    terms.push_back(Add("fill_zeros_like", {{"X", {ForwardName(gradient)}}}, gradient + "@ZEROS"));
  }
  SetSpread(gradient, Spread::kOwned);
  Add("sum", {{"X", terms}}, gradient);
}

// So that each id travels once.
std::string RankProgram::Merged(const std::string& name) {
  if (merged_.contains(name)) return LocalName(name);
  const Division* const division = DivisionOf(ForwardName(name));
  return Add("sum", {{"X", {LocalName(name)}}}, name + "@MERGED",
             {{"height", division != nullptr ? division->height : -1}});
}

}  // namespace sparsefluid
