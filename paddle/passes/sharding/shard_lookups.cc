#include "paddle/passes/sharding/shard_lookups.h"

#include <algorithm>

#include "paddle/passes/dataflow.h"

namespace sparsefluid {
namespace {

using Lookups = std::vector<const OpDesc*>;

// The lookup as an owner makes it: of a plain list, from which padding is gone.
OpDesc ForTheOwner(const OpDesc& lookup) {
  OpDesc owners{lookup.type == "lookup_table_v2" ? "lookup_table" : lookup.type,
                {{"W", lookup.inputs.at("W")}},
                {},
                lookup.attrs};
  for (const char* attr : {"padding_idx", "literal_padding", "keep_ids_shape", "is_sparse"}) {
    owners.attrs.erase(attr);
  }
  return owners;
}

AttributeMap PaddingOf(const OpDesc& lookup) {
  return {*lookup.attrs.find("padding_idx"), *lookup.attrs.find("literal_padding")};
}

bool MayInsert(const OpDesc& lookup) {
  const std::vector<std::string> written = SchemaOf(lookup).Writes(lookup);
  return std::count(written.begin(), written.end(), InputOf(lookup, "W")) > 0;
}

bool NeedsUseCounts(const RankProgram& program, const OpDesc& lookup) {
  return program.ShardSpecOf(InputOf(lookup, "W"))->tallies_uses && MayInsert(lookup);
}

// What a policy admits depends on the order of the lookups, so those stay apart.
bool CanShare(const RankProgram& program, const OpDesc& a, const OpDesc& b) {
  const OpDesc first = ForTheOwner(a);
  const OpDesc second = ForTheOwner(b);
  return first.type == second.type && first.inputs == second.inputs &&
         first.attrs == second.attrs && PaddingOf(a) == PaddingOf(b) && !NeedsUseCounts(program, a);
}

// Returns the variable that has the row of each distinct id.
std::string FetchRows(RankProgram& program, const Lookups& lookups) {
  const OpDesc& first = *lookups[0];
  const std::string& table = InputOf(first, "W");
  const std::string& stem = OutputOf(first, "Out");
  OpDesc route{"route_ids", {{"W", {table}}}, {{"Keys", {stem + "@KEYS"}}}, PaddingOf(first)};
  route.attrs["height"] = program.ShardSpecOf(table)->height;
  for (const OpDesc* lookup : lookups) {
    route.inputs["Ids"].push_back(InputOf(*lookup, "Ids"));
    route.outputs["Positions"].push_back(OutputOf(*lookup, "Out") + "@POSITIONS");
    route.parts.push_back(*lookup);
  }
  OpDesc answer = ForTheOwner(first);
  std::map<std::string, std::string> sent = {{"Ids", stem + "@KEYS"}};
  if (NeedsUseCounts(program, first)) {
    route.inputs["Offsets"] = answer.inputs["Offsets"] = {program.OffsetsOf(InputOf(first, "Ids"))};
    route.outputs["Sightings"] = {sent["Sightings"] = stem + "@SIGHTINGS"};
    route.outputs["LastSeen"] = {sent["LastSeen"] = stem + "@LAST_SEEN"};
  }
  program.Add(route);
  for (const auto& [slot, name] : sent) {
    answer.inputs[slot] = {program.Add("exchange", {{"X", {name}}}, name + "@ASKED")};
  }
  answer.outputs["Out"] = {stem + "@ANSWERS"};
  program.Add(answer);
  return program.Add("exchange", {{"X", answer.outputs["Out"]}}, stem + "@ROWS");
}

void ReturnToPositions(RankProgram& program, const OpDesc& lookup, const std::string& rows) {
  const VarDesc& ids = program.declared(InputOf(lookup, "Ids"));
  const VarDesc& out = program.declared(OutputOf(lookup, "Out"));
  const bool is_padded =
      AttrOf<int64_t>(lookup, "padding_idx") != -1 || AttrOf<bool>(lookup, "literal_padding");
  program.SetSource(lookup);
  program.Add(out.dims.rank() == ids.dims.rank() ? "lookup_table" : "lookup_table_v2",
              {{"W", {rows}}, {"Ids", {out.name + "@POSITIONS"}}}, out.name,
              {{"literal_padding", is_padded}});
  program.SetPlacement(out.name, program.PlacementOf(ids.name));
}

}  // namespace

bool IsShardedLookup(const RankProgram& program, const OpDesc& op) {
  return IsA(OpFamily::kLookup, op) && program.ShardSpecOf(InputOf(op, "W")) != nullptr &&
         program.declared(InputOf(op, "Ids")).kind == VarKind::kLoDTensor;
}

void ShardLookups(RankProgram& program, const std::vector<OpDesc>& lookups) {
  std::vector<Lookups> groups;
  for (const OpDesc& lookup : lookups) {
    const auto group = std::find_if(groups.begin(), groups.end(), [&](const Lookups& others) {
      return CanShare(program, *others[0], lookup);
    });
    (group != groups.end() ? *group : groups.emplace_back()).push_back(&lookup);
  }
  for (const Lookups& group : groups) {
    program.SetSource(*group[0]);
    for (const OpDesc* lookup : group) program.ReducePartial(InputOf(*lookup, "Ids"));
    const std::string rows = FetchRows(program, group);
    for (const OpDesc* lookup : group) ReturnToPositions(program, *lookup, rows);
  }
}

}  // namespace sparsefluid
