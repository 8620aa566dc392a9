#include "paddle/passes/sharding/shard_lookups.h"

#include <algorithm>

#include "paddle/passes/dataflow.h"
#include "paddle/passes/sharding/pulled_gradient.h"

namespace sparsefluid {
namespace {

using Lookups = std::vector<const OpDesc*>;

AttributeMap PaddingOf(const OpDesc& lookup) {
  return {*lookup.attrs.find("padding_idx"), *lookup.attrs.find("literal_padding")};
}

bool MayInsert(const OpDesc& lookup) {
  const std::vector<std::string> written = SchemaOf(lookup).Writes(lookup);
  return std::count(written.begin(), written.end(), InputOf(lookup, "W")) > 0;
}

template <class T>
T AttrOr(const OpDesc& lookup, const char* name, T otherwise) {
  return lookup.attrs.contains(name) ? AttrOf<T>(lookup, name) : otherwise;
}

// What the owner is asked to do: a `pull_rows` that still lacks its keys.
OpDesc PullFor(const RankProgram& program, const OpDesc& lookup) {
  const bool grows = MayInsert(lookup) && AttrOr(lookup, "auto_grown_table", true);
  const auto flag = [](bool is_set) { return std::vector<int32_t>{is_set ? 1 : 0}; };
  return {"pull_rows",
          {{grows ? "Growing" : "W", lookup.inputs.at("W")}},
          {},
          {{"grows", flag(grows)},
           {"needs_keys", flag(!grows && !AttrOr(lookup, "is_test", false))},
           {"tallies", flag(grows && program.ShardSpecOf(InputOf(lookup, "W"))->tallies_uses)},
           {"min", std::vector{AttrOr(lookup, "min", 0.0)}},
           {"max", std::vector{AttrOr(lookup, "max", 0.0)}},
           {"seed", std::vector{AttrOr(lookup, "seed", int32_t{0})}}}};
}

bool Tallies(const OpDesc& pull) { return AttrOf<std::vector<int32_t>>(pull, "tallies")[0] != 0; }

// What a policy admits depends on the order of the lookups, so those stay apart.
bool CanShare(const RankProgram& program, const OpDesc& a, const OpDesc& b) {
  const OpDesc first = PullFor(program, a);
  const OpDesc second = PullFor(program, b);
  return first.inputs == second.inputs && first.attrs == second.attrs &&
         PaddingOf(a) == PaddingOf(b) && !Tallies(first);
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
  OpDesc pull = PullFor(program, first);
  pull.inputs["Keys"] = route.outputs["Keys"];
  const bool is_replicated = program.PlacementOf(InputOf(first, "Ids")) == Placement::kReplicated;
  pull.attrs["replicated"] = std::vector<int32_t>{is_replicated ? 1 : 0};
  if (Tallies(pull)) {
    pull.inputs["Positions"] = route.outputs["Positions"];
    pull.inputs["Occurrences"] = route.outputs["Occurrences"] = {stem + "@OCCURRENCES"};
    pull.inputs["LastSeen"] = route.outputs["LastSeen"] = {stem + "@LAST_SEEN"};
  }
  pull.outputs["Rows"] = {stem + "@ROWS"};
  pull.outputs["Asked"] = {AskedName(OutputOf(route, "Keys"))};
  pull.outputs["Slots"] = {stem + "@OWN_SLOTS"};
  pull.parts = {first};
  program.Add(route);
  program.Add(pull);
  return OutputOf(pull, "Rows");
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
