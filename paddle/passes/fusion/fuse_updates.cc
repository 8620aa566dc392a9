// The second half of a table's fused step, which reuses the slots that the first found.
#include <tuple>

#include "paddle/framework/schema/op_registry.h"
#include "paddle/passes/fusion/fuse.h"
#include "paddle/passes/fusion/fused_pooling.h"

namespace sparsefluid {
namespace {

using Position = Dataflow::Position;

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

struct Decay {
  std::string gradient;  // Before the decay joins it.
  double coefficient = 0;
  bool by_sign = false;
  std::vector<Position> ops = {};
};

// Finds Grad = merged + scale(rows or sign(rows)), where rows = concat_rows(Param, merged).
std::optional<Decay> DecayBefore(const Dataflow& flow, Position update) {
  Decay decay;
  const auto take = [&](const std::string& name, const char* type, size_t readers = 1) {
    const std::optional<Position> source = flow.SourceOf(name, readers);
    if (!source || flow.op(*source).type != type) return static_cast<const OpDesc*>(nullptr);
    return &flow.op(decay.ops.emplace_back(*source));
  };
  const OpDesc* const sum = take(InputOf(flow.op(update), "Grad"), "sum");
  if (sum == nullptr || !AttrOf<bool>(*sum, "by_position") || sum->inputs.at("X").size() != 2)
    return std::nullopt;
  const std::string& merged = sum->inputs.at("X")[0];
  const OpDesc* const merge = take(merged, "merge_selected_rows", 2);
  const OpDesc* const scale = take(sum->inputs.at("X")[1], "scale");
  if (merge == nullptr || scale == nullptr || scale->inputs.size() != 1 ||
      AttrOf<double>(*scale, "bias") != 0)
    return std::nullopt;
  const OpDesc* const sign = take(InputOf(*scale, "X"), "sign");
  const OpDesc* const rows = take(InputOf(sign != nullptr ? *sign : *scale, "X"), "concat_rows");
  const std::string& param = InputOf(flow.op(update), "Param");
  if (rows == nullptr || InputOf(*rows, "W") != param || InputOf(*rows, "Ids") != merged ||
      AttrOf<int64_t>(*rows, "padding_idx") != -1 || AttrOf<bool>(*rows, "literal_padding") ||
      !AttrOf<bool>(*rows, "absent_as_zeros") ||
      flow.IsWrittenIn(param, decay.ops.back(), update)) {
    return std::nullopt;
  }
  return Decay{InputOf(*merge, "X"), AttrOf<double>(*scale, "scale"), sign != nullptr, decay.ops};
}

class UpdateFuser {
 public:
  explicit UpdateFuser(Dataflow& flow) : flow_(flow) {
    for (Position at = 0; at < flow.size(); ++at) {
      const OpDesc& op = flow.op(at);
      if (op.outputs.contains("Asked")) {  // In a job, an owner has looked those keys up.
        for (size_t i = 0; const std::string& keys : op.outputs.at("Asked")) {
          slots_of_asked_.emplace(keys, op.outputs.at("Slots")[i++]);
        }
      }
      // A gradient for a key that is_test left absent must reach the optimizer, to be refused.
      if (!IsA(OpFamily::kFusedLookup, op) || AttrOf<bool>(op, "is_test")) continue;
      for (size_t i = 0; i < op.parts.size(); ++i) {
        slots_.emplace(KeyOf(op.parts[i], op.parts[i].type + "_grad"), op.outputs.at("Slots")[i]);
      }
    }
  }

  void TryToFuse(Position at) {
    const OpDesc& update = flow_.op(at);
    const Decay decay = DecayBefore(flow_, at).value_or(Decay{InputOf(update, "Grad")});
    const std::optional<Position> source = flow_.SourceOf(decay.gradient);
    if (!source) return;
    std::vector<Position> needless = decay.ops;
    std::vector<std::string> partials = {decay.gradient};
    if (const OpDesc& sum = flow_.op(*source);
        IsA(OpFamily::kSum, sum) && !AttrOf<bool>(sum, "by_position")) {
      partials = sum.inputs.at("X");
      needless.push_back(*source);
    }

    OpDesc fused = update;
    fused.type = SchemaOf(update).fuses_into;
    fused.parts = {update};
    fused.inputs.erase("Grad");
    fused.attrs["decay"] = decay.coefficient;
    fused.attrs["decays_by_sign"] = decay.by_sign;
    for (const std::string& partial : partials) {
      const std::optional<Contribution> share = ContributionOf(partial, InputOf(update, "Param"));
      if (!share) return;
      AddIds(*share->lookup_grad, fused);
      fused.inputs["Slots"].push_back(share->slots);
      fused.inputs["Grads"].push_back(share->grad);
      AppendPooling(fused, share->pool_grad);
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

  std::optional<Contribution> ContributionOf(const std::string& partial,
                                             const std::string& table) const {
    const std::optional<Position> source = flow_.SourceOf(partial);
    if (!source || flow_.var(partial).kind != VarKind::kSelectedRows) return std::nullopt;
    const OpDesc& op = flow_.op(*source);
    if (!op.inputs.contains("W") || !op.inputs.contains("Ids") || InputOf(op, "W") != table)
      return std::nullopt;
    const auto slots = slots_.find(KeyOf(op, op.type));
    const auto asked = slots_of_asked_.find(InputOf(op, "Ids"));
    if (slots == slots_.end() && asked == slots_of_asked_.end()) return std::nullopt;

    Contribution share{slots != slots_.end() ? slots->second : asked->second,
                       InputOf(op, "Out@GRAD"),
                       &op,
                       nullptr,
                       {*source}};
    const std::optional<Position> spread = flow_.SourceOf(share.grad);
    if (spread && IsGradientOfA(OpFamily::kPooling, flow_.op(*spread)) &&
        !flow_.op(*spread).inputs.contains("Values") && CanAbsorb(flow_, op, flow_.op(*spread))) {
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
  std::map<std::string, std::string> slots_of_asked_;
};

}  // namespace

void FuseUpdates(Dataflow& flow) {
  UpdateFuser fuser(flow);
  for (Position at = 0; at < flow.size(); ++at) {
    const OpDesc& op = flow.op(at);
    if (IsA(OpFamily::kOptimizer, op) && !SchemaOf(op).fuses_into.empty()) {
      fuser.TryToFuse(at);
    }
  }
}

}  // namespace sparsefluid
