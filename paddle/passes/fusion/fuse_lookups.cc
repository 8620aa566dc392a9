// The first half of a table's fused step.
#include "paddle/framework/schema/op_registry.h"
#include "paddle/passes/fusion/fuse.h"
#include "paddle/passes/fusion/fused_pooling.h"

namespace sparsefluid {
namespace {

using Position = Dataflow::Position;

bool IsFusableLookup(const Dataflow& flow, const OpDesc& op) {
  if (!IsA(OpFamily::kLookup, op) || op.inputs.contains("Offsets")) return false;
  const VarDesc& w = flow.var(InputOf(op, "W"));
  const VarDesc& ids = flow.var(InputOf(op, "Ids"));
  const std::string& out = OutputOf(op, "Out");
  if (ids.kind != VarKind::kLoDTensor || ids.dims.rank() == 0) return false;
  const bool rank_is_certain = ids.dims.back() == 1 || flow.var(out).dims.rank() > ids.dims.rank();
  return rank_is_certain && flow.IsAssignedOnce(out) &&
         (w.persistable || w.kind == VarKind::kLoDTensor);
}

// The attributes of a call on one table, on which lookups must agree to share it.
AttributeMap SharedAttrs(const OpDesc& lookup) {
  const auto attr_or = [&]<class T>(const char* name, T otherwise) {
    return lookup.attrs.contains(name) ? AttrOf<T>(lookup, name) : otherwise;
  };
  const auto padding = AttrOf<int64_t>(lookup, "padding_idx");
  const bool is_padded = padding != -1 || AttrOf<bool>(lookup, "literal_padding");
  return {{"auto_grown_table", attr_or("auto_grown_table", false)},
          {"is_test", attr_or("is_test", false)},
          {"is_padded", std::vector<int32_t>{is_padded}},
          {"padding_ids", std::vector{padding}},
          {"mins", std::vector{attr_or("min", 0.0)}},
          {"maxs", std::vector{attr_or("max", 0.0)}},
          {"seeds", std::vector{attr_or("seed", int32_t{0})}}};
}

// The pooling of a lookup's rows, if it can be done as early as `call`.
std::optional<Position> PoolOf(const Dataflow& flow, const OpDesc& lookup, Position call) {
  const auto link = flow.LinkOf(OutputOf(lookup, "Out"));
  if (!link) return std::nullopt;
  const OpDesc& pool = flow.op(link->reader);
  const bool fits = IsA(OpFamily::kPooling, pool) &&
                    InputOf(pool, "X") == OutputOf(lookup, "Out") &&
                    CanAbsorb(flow, lookup, pool) && flow.IsAssignedOnce(OutputOf(pool, "Out"));
  if (!fits || (pool.inputs.contains("Weights") &&
                flow.IsWrittenIn(InputOf(pool, "Weights"), call, link->reader))) {
    return std::nullopt;
  }
  return link->reader;
}

void AddLookup(Dataflow& flow, const OpDesc& lookup, Position call) {
  OpDesc& fused = flow.Edit(call);
  const VarDesc ids = flow.var(InputOf(lookup, "Ids"));
  const std::string& rows = OutputOf(lookup, "Out");
  const OpDesc* pool = nullptr;
  if (const std::optional<Position> at = PoolOf(flow, lookup, call)) {
    pool = &flow.op(*at);
    flow.Erase(*at);
  }
  flow.AddVar({rows + "@SLOTS", ids.kind, DType::kInt64, ids.dims, ids.lod_level});
  fused.inputs["Ids"].push_back(ids.name);
  fused.outputs["Out"].push_back(pool != nullptr ? OutputOf(*pool, "Out") : rows);
  fused.outputs["Rows"].push_back(pool != nullptr ? rows : "");
  fused.outputs["Slots"].push_back(rows + "@SLOTS");
  AppendPooling(fused, pool);
  AppendTo(fused, "pad_values", pool != nullptr ? AttrOf<double>(*pool, "pad_value") : 0.0);
  AppendTo<int32_t>(fused, "drops_final_one", flow.var(rows).dims.rank() == ids.dims.rank());
  fused.parts.push_back(lookup);
  fused.attrs["lookup_counts"] = std::vector{static_cast<int32_t>(fused.parts.size())};
}

}  // namespace

// A lookup joins the latest call on its table, and so moves up to where that is. Any other use of
// the table in between starts a new call, which keeps keys in their order of first appearance.
void FuseLookups(Dataflow& flow) {
  std::map<std::string, Position> open_calls;
  for (Position at = 0; at < flow.size(); ++at) {
    const OpDesc& op = flow.op(at);
    if (!IsFusableLookup(flow, op)) {
      for (const std::string& name : NamesIn(op.inputs)) open_calls.erase(name);
      for (const std::string& name : NamesIn(op.outputs)) open_calls.erase(name);
      continue;
    }
    const std::string& table = InputOf(op, "W");
    Position& call = open_calls.try_emplace(table, at).first->second;
    if (SharedAttrs(flow.op(call)) != SharedAttrs(op) ||
        flow.IsWrittenIn(InputOf(op, "Ids"), call, at)) {
      call = at;
    }
    flow.Erase(at);
    if (call == at)
      flow.Edit(at) = {SchemaOf(op).fuses_into, {{"W", {table}}}, {}, SharedAttrs(op)};
    AddLookup(flow, op, call);
  }
}

}  // namespace sparsefluid
