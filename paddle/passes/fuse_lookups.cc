// The two halves of a table's fused step. The second reuses the slots that the first found.
#include <tuple>

#include "paddle/framework/op_registry.h"
#include "paddle/kernels/bags.h"
#include "paddle/passes/dataflow.h"
#include "paddle/passes/fuse.h"

namespace sparsefluid {
namespace {

using Position = Dataflow::Position;

// As the `pooling` attribute has it. Null stands for none.
int32_t PoolingCode(const OpDesc* pool) {
  return static_cast<int32_t>(pool == nullptr
                                  ? kernels::Pooling::kNone
                                  : kernels::PoolingNamed(AttrOf<std::string>(*pool, "pooltype")));
}

// Fused kernels pool whole rows of the table, not several side by side.
bool CanBePooled(const Dataflow& flow, const OpDesc& lookup) {
  return flow.var(InputOf(lookup, "Ids")).dims.row_size() == 1;
}

bool IsFusableLookup(const Dataflow& flow, const OpDesc& op) {
  if (op.type != "lookup_table" && op.type != "lookup_table_v2" &&
      op.type != "lookup_sparse_table") {
    return false;
  }
  const VarDesc& w = flow.var(InputOf(op, "W"));
  const VarDesc& ids = flow.var(InputOf(op, "Ids"));
  const std::string& out = OutputOf(op, "Out");
  if (ids.kind != VarKind::kLoDTensor || ids.dims.rank() == 0) return false;
  const bool rank_is_certain = ids.dims.back() == 1 || flow.var(out).dims.rank() > ids.dims.rank();
  return rank_is_certain && flow.IsAssignedOnce(out) &&
         (w.persistable || w.kind == VarKind::kLoDTensor);
}

std::string FusedType(const OpDesc& lookup) {
  return lookup.type == "lookup_sparse_table" ? "fused_lookup_sparse_table" : "fused_lookup_table";
}

// The attributes that lookups must agree on to share a call.
AttributeMap SharedAttrs(const OpDesc& lookup) {
  AttributeMap attrs = {{"auto_grown_table", false}};
  for (const auto& [name, value] : lookup.attrs) {
    if (OpRegistry::Global().Get(FusedType(lookup)).FindAttr(name) != nullptr) attrs[name] = value;
  }
  return attrs;
}

void AddLookup(Dataflow& flow, const OpDesc& lookup, OpDesc& fused) {
  const VarDesc ids = flow.var(InputOf(lookup, "Ids"));
  const std::string& rows = OutputOf(lookup, "Out");
  const OpDesc* pool = nullptr;
  if (const auto link = flow.LinkOf(rows); link && CanBePooled(flow, lookup)) {
    const OpDesc& reader = flow.op(link->reader);
    if (reader.type == "sequence_pool" && flow.IsAssignedOnce(OutputOf(reader, "Out"))) {
      pool = &reader;
      flow.Erase(link->reader);
    }
  }
  flow.AddVar({rows + "@SLOTS", ids.kind, DType::kInt64, ids.dims, ids.lod_level});
  fused.inputs["Ids"].push_back(ids.name);
  fused.outputs["Out"].push_back(pool != nullptr ? OutputOf(*pool, "Out") : rows);
  fused.outputs["Rows"].push_back(pool != nullptr ? rows : "");
  fused.outputs["Slots"].push_back(rows + "@SLOTS");
  AppendTo(fused, "pooling", PoolingCode(pool));
  AppendTo(fused, "pad_values", pool != nullptr ? AttrOf<double>(*pool, "pad_value") : 0.0);
  AppendTo<int32_t>(fused, "drops_final_one", flow.var(rows).dims.rank() == ids.dims.rank());
  fused.parts.push_back(lookup);
}

void AddIds(const OpDesc& lookup, OpDesc& update) {
  const auto padding = AttrOf<int64_t>(lookup, "padding_idx");
  update.inputs["Ids"].push_back(InputOf(lookup, "Ids"));
  AppendTo(update, "padding_ids", padding);
  AppendTo<int32_t>(update, "is_padded", padding != -1 || AttrOf<bool>(lookup, "literal_padding"));
}

// One lookup's share of a table's gradient, and the ops that fusing it makes needless.
struct Contribution {
  std::string slots;
  std::string grad;
  const OpDesc* lookup_grad;
  const OpDesc* pool_grad;
  std::vector<Position> ops;
};

class UpdateFuser {
 public:
  explicit UpdateFuser(Dataflow& flow) : flow_(flow) {
    for (Position at = 0; at < flow.size(); ++at) {
      const OpDesc& op = flow.op(at);
      // A gradient for a key that is_test left absent must reach the optimizer, to be refused.
      if (!IsFusedLookup(op) || AttrOf<bool>(op, "is_test")) continue;
      for (size_t i = 0; i < op.parts.size(); ++i) {
        slots_.emplace(KeyOf(op.parts[i], op.parts[i].type + "_grad"), op.outputs.at("Slots")[i]);
      }
    }
  }

  void TryToFuse(Position at) {
    const OpDesc& update = flow_.op(at);
    const std::optional<Position> source = OnlySource(InputOf(update, "Grad"));
    if (!source) return;
    std::vector<Position> needless;
    std::vector<std::string> partials = {InputOf(update, "Grad")};
    if (const OpDesc& sum = flow_.op(*source);
        sum.type == "sum" && !AttrOf<bool>(sum, "by_position")) {
      partials = sum.inputs.at("X");
      needless.push_back(*source);
    }

    OpDesc fused = update;
    fused.type = "fused_" + update.type;
    fused.parts = {update};
    fused.inputs.erase("Grad");
    for (const std::string& partial : partials) {
      const std::optional<Contribution> share = ContributionOf(partial, InputOf(update, "Param"));
      if (!share) return;
      AddIds(*share->lookup_grad, fused);
      fused.inputs["Slots"].push_back(share->slots);
      fused.inputs["Grads"].push_back(share->grad);
      AppendTo(fused, "pooling", PoolingCode(share->pool_grad));
      needless.insert(needless.end(), share->ops.begin(), share->ops.end());
    }
    flow_.Edit(at) = fused;
    for (const Position gone : needless) flow_.Erase(gone);
  }

 private:
  // What a lookup and its gradient op have in common.
  using Key = std::tuple<std::string, std::string, std::string, AttributeMap>;
  static Key KeyOf(const OpDesc& op, const std::string& gradient_type) {
    return {gradient_type, InputOf(op, "W"), InputOf(op, "Ids"), op.attrs};
  }

  // The op that writes a variable, if nothing but its one reader would miss it.
  std::optional<Position> OnlySource(const std::string& name) const {
    const auto link = flow_.LinkOf(name);
    return link && flow_.ShapeReaders(name).empty() ? std::optional(link->writer) : std::nullopt;
  }

  std::optional<Contribution> ContributionOf(const std::string& partial,
                                             const std::string& table) const {
    const std::optional<Position> source = OnlySource(partial);
    if (!source || flow_.var(partial).kind != VarKind::kSelectedRows) return std::nullopt;
    const OpDesc& op = flow_.op(*source);
    if (!op.inputs.contains("W") || !op.inputs.contains("Ids") || InputOf(op, "W") != table)
      return std::nullopt;
    const auto slots = slots_.find(KeyOf(op, op.type));
    if (slots == slots_.end()) return std::nullopt;

    Contribution share{slots->second, InputOf(op, "Out@GRAD"), &op, nullptr, {*source}};
    const std::optional<Position> spread = OnlySource(share.grad);
    if (spread && flow_.op(*spread).type == "sequence_pool_grad" && CanBePooled(flow_, op)) {
      share.pool_grad = &flow_.op(*spread);
      share.grad = InputOf(*share.pool_grad, "Out@GRAD");
      share.ops.push_back(*spread);
    }
    const bool are_steady =
        flow_.IsAssignedOnce(share.grad) && flow_.IsAssignedOnce(InputOf(op, "Ids"));
    return are_steady ? std::optional(share) : std::nullopt;
  }

  Dataflow& flow_;
  std::map<Key, std::string> slots_;
};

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
    if (call == at) flow.Edit(at) = {FusedType(op), {{"W", {table}}}, {}, SharedAttrs(op)};
    AddLookup(flow, op, flow.Edit(call));
  }
}

void FuseUpdates(Dataflow& flow) {
  UpdateFuser fuser(flow);
  for (Position at = 0; at < flow.size(); ++at) {
    const OpDesc& op = flow.op(at);
    if (op.inputs.contains("Grad") && OpRegistry::Global().Find("fused_" + op.type) != nullptr) {
      fuser.TryToFuse(at);
    }
  }
}

}  // namespace sparsefluid
