// Follows how each variable lies over the ranks. Most ops need no change: one that reads a part of
// the batch gives a part of the batch. The rest are here.
#include "paddle/passes/sharding/shard.h"

#include <algorithm>

#include "paddle/distributed/shards.h"
#include "paddle/framework/schema/op_registry.h"
#include "paddle/passes/dataflow.h"
#include "paddle/passes/sharding/shard_lookups.h"
#include "paddle/passes/sharding/waves.h"

namespace sparsefluid {
namespace {

constexpr const char* kFixedFeeds = "; only a feed whose first size is -1 is shared out";

class Sharder {
 public:
  explicit Sharder(RankProgram& program) : program_(program) {}

  void Rewrite(const OpDesc& original) {
    program_.StandFor(original);
    if (IsSumOfTerms(original)) return program_.SumTerms(original);
    OpDesc op = original;
    const Spread read = SettleInputs(op);
    if (read == Spread::kSame) {
      KeepOwnRows(op);
    } else if (op.role == OpRole::kBackward) {
      RewriteGradient(op, read);
    } else if (SumsOverRanks(op, read)) {
      return RewriteReduction(op);
    } else {
      RewritePart(op, read);
    }
    program_.Add(op);
  }

 private:
  bool IsSumOfTerms(const OpDesc& op) const {
    const std::vector<std::string> inputs = NamesIn(op.inputs);
    return op.type == "sum" && op.role == OpRole::kBackward &&
           std::all_of(inputs.begin(), inputs.end(), [&](const std::string& name) {
             return program_.SpreadOf(name) == Spread::kUnsummed;
           });
  }

  // The spread of those inputs that are not the same everywhere.
  Spread SettleInputs(const OpDesc& op) {
    const OpSchema* const forward = OpRegistry::Global().Get(op.type).forward;
    const bool is_lookup_gradient = forward != nullptr && IsLookup({forward->type});
    Spread read = Spread::kSame;
    for (const std::string& name : NamesIn(op.inputs)) {
      const Spread spread = program_.Settle(name);
      const bool is_table = program_.DivisionOf(name) != nullptr;
      if (is_table && is_lookup_gradient) {
        RequireIdsOfTheBatch(op);
        continue;
      }
      if ((is_table && op.role != OpRole::kOptimize) ||
          (spread != Spread::kSame && read != Spread::kSame && spread != read)) {
        FailIn(op, Str("\"", is_table ? name : ForwardName(name),
                       "\" is divided among the ranks, so it can only be looked up and updated"));
      }
      if (spread != Spread::kSame) read = spread;
    }
    return read;
  }

  void RequireIdsOfTheBatch(const OpDesc& op) const {
    if (program_.SpreadOf(InputOf(op, "Ids")) == Spread::kBatch) return;
    FailIn(op, Str("the ids \"", InputOf(op, "Ids"), "\" are the same on every rank", kFixedFeeds));
  }

  // An initializer of a divided variable makes only this rank's rows.
  void KeepOwnRows(OpDesc& op) {
    for (const std::string& name : NamesIn(op.outputs)) {
      const Division* const division = program_.DivisionOf(name);
      program_.SetSpread(name, division != nullptr ? Spread::kOwned : Spread::kSame);
      if (division == nullptr || division->height == 0 || !op.attrs.contains("shape")) continue;
      const Shard own = OwnShard(division->height);
      std::get<std::vector<int64_t>>(op.attrs["shape"])[0] = own.size();
      if (op.attrs.contains("first_row")) op.attrs["first_row"] = own.begin;
    }
  }

  void RewritePart(OpDesc& op, Spread read) {
    if (op.type == "sigmoid_cross_entropy_with_logits" && AttrOf<bool>(op, "normalize")) {
      FailIn(op, "normalize would count one rank's labels alone; divide by a reduce_sum instead");
    }
    if (op.type == "concat") RefuseToStackOnEachPart(op);
    for (const std::string& name : NamesIn(op.outputs)) {
      const VarDesc& out = program_.declared(name);
      if (out.persistable) {
        // An optimizer's step count is the same everywhere, though its rows are not.
        const bool is_update = OpRegistry::Global().Get(op.type).OnlyUpdates();
        if (read == Spread::kOwned && (is_update || program_.DivisionOf(name) != nullptr)) continue;
        FailIn(op,
               Str("each rank would keep a different \"", name, "\"; sum over the batch first"));
      }
      if (read == Spread::kBatch && out.kind == VarKind::kLoDTensor && IsSized(out)) {
        FailIn(op, Str("\"", name, "\" has the fixed shape ", out.dims,
                       ", but comes from a batch that the ranks share; only mean, reduce_mean, "
                       "reduce_sum and accuracy work across ranks"));
      }
      program_.SetSpread(name, read);
    }
    if (read == Spread::kBatch) PlaceDropout(op);
  }

  void RefuseToStackOnEachPart(const OpDesc& concat) const {
    for (const std::string& name : concat.inputs.at("X")) {
      const int axis = program_.declared(name).dims.Axis(AttrOf<int32_t>(concat, "axis"));
      if (axis > 0 || program_.SpreadOf(name) != Spread::kSame) continue;
      FailIn(concat, Str("the rows of \"", name, "\" would join the batch once for each rank"));
    }
  }

  // So that it drops the numbers that it would in the joined batch.
  void PlaceDropout(OpDesc& op) {
    if (!op.type.starts_with("dropout") || AttrOf<bool>(op, "is_test")) return;
    op.inputs["Offsets"] = {program_.OffsetsOf(InputOf(op, "X"))};
  }

  // What one rank's samples give towards the gradient of something that all share is a term of it.
  // An op that does not read that variable, which may then have been pruned, only passes parts on.
  void RewriteGradient(OpDesc& op, Spread read) {
    const std::vector<std::string> inputs = NamesIn(op.inputs);
    for (auto& [slot, names] : op.outputs) {
      for (std::string& name : names) {
        if (name.empty()) continue;
        const VarDesc& of = program_.declared(ForwardName(name));
        const bool is_read = std::count(inputs.begin(), inputs.end(), of.name) > 0;
        if (read == Spread::kOwned || !is_read || program_.SpreadOf(of.name) == Spread::kBatch) {
          program_.SetSpread(name, read);
          continue;
        }
        if (of.kind == VarKind::kSelectedRows && !of.persistable) {
          FailIn(op, Str("the gradient of the SelectedRows \"", of.name, "\" cannot cross ranks"));
        }
        if (program_.DivisionOf(of.name) != nullptr && op.attrs.contains("is_sparse")) {
          op.attrs["is_sparse"] = true;
        }
        program_.SetSpread(name, Spread::kUnsummed);
        name = LocalName(name);
      }
    }
    PlaceDropout(op);
    WeighByShareOfMean(op, read);
  }

  // A rank's mean counts by its share of all the numbers. The mean itself may not be in the
  // program, since its gradient does not need it.
  void WeighByShareOfMean(OpDesc& gradient, Spread read) {
    const OpSchema* const forward = OpRegistry::Global().Get(gradient.type).forward;
    if (forward == nullptr || !forward->type.ends_with("mean")) return;
    const std::string upstream = InputOf(gradient, "Out@GRAD");
    const std::string mean = ForwardName(upstream);
    const SlotMap x = {{"X", gradient.inputs.at("X")}};
    if (!SumsOverRanks({forward->type, x, {{"Out", {mean}}}, gradient.attrs}, read)) return;
    const std::string divisor = DivisorOf(mean, InputOf(gradient, "X"));
    const std::string share =
        program_.Add("elementwise_div", {{"X", {LocalName(mean + "@COUNT")}}, {"Y", {divisor}}},
                     mean + "@SHARE");
    gradient.inputs["Out@GRAD"] = {
        program_.Add("scale", {{"X", {upstream}}, {"ScaleTensor", {share}}}, upstream + "@SHARE")};
  }

  static bool IsSized(const VarDesc& var) { return var.dims.numel() != kUnknown; }

  bool SumsOverRanks(const OpDesc& op, Spread read) const {
    if (op.type == "mean" || op.type == "accuracy" || op.type == "squared_l2_norm") return true;
    if (op.type != "reduce_sum" && op.type != "reduce_mean") return false;
    if (!IsSized(program_.declared(OutputOf(op, "Out")))) return false;
    const Dims& x = program_.declared(InputOf(op, "X")).dims;
    const auto& axes = AttrOf<std::vector<int32_t>>(op, "dim");
    return read == Spread::kBatch || AttrOf<bool>(op, "reduce_all") || axes.empty() ||
           std::any_of(axes.begin(), axes.end(), [&](int32_t axis) { return x.Axis(axis) == 0; });
  }

  void RewriteReduction(OpDesc& op) {
    const bool is_accuracy = op.type == "accuracy";
    const std::string mean = is_accuracy || op.type.ends_with("mean")
                                 ? OutputOf(op, is_accuracy ? "Accuracy" : "Out")
                                 : "";
    for (auto& [slot, names] : op.outputs) {
      program_.SetSpread(names.at(0), Spread::kUnsummed);
      names[0] = LocalName(names[0]);
    }
    program_.Add(op);
    if (!mean.empty()) JoinMeans(mean, InputOf(op, is_accuracy ? "Label" : "X"));
  }

  void JoinMeans(const std::string& mean, const std::string& of) {
    const std::string divisor = DivisorOf(mean, of);
    const std::string sum = mean + "@SUM";
    program_.Add("scale", {{"X", {LocalName(mean)}}, {"ScaleTensor", {LocalName(mean + "@COUNT")}}},
                 LocalName(sum));
    program_.Add("all_reduce", {{"X", {LocalName(sum)}}}, sum);
    program_.Add("elementwise_div", {{"X", {sum}}, {"Y", {divisor}}}, mean);
    program_.SetSpread(mean, Spread::kSame);
  }

  // How many numbers of `of` all ranks have, or 1 for none.
  std::string DivisorOf(const std::string& mean, const std::string& of) {
    const std::string count = mean + "@COUNT";
    std::string divisor = mean + "@DIVISOR";
    if (!counted_means_.insert(mean).second) return divisor;
    program_.Add("count_numbers", {{"X", {of}}}, LocalName(count),
                 {{"dtype", FluidCodeOf(program_.declared(mean).dtype)}});
    program_.Add("all_reduce", {{"X", {LocalName(count)}}}, count);
    return program_.Add("clip", {{"X", {count}}}, divisor, {{"min", 1.0}});
  }

  RankProgram& program_;
  std::set<std::string> counted_means_;
};

}  // namespace

Program ShardProgram(const Program& whole, const Sharding& sharding,
                     const std::vector<std::string>& fetches) {
  RankProgram program(whole, sharding);
  Sharder sharder(program);
  const std::vector<Wave> waves =
      InWaves(whole.ops(), [&](const OpDesc& op) { return IsDividedLookup(program, op); });
  for (const Wave& wave : waves) {
    for (const OpDesc& op : wave.local) sharder.Rewrite(op);
    ShardLookups(program, wave.trips);
  }
  for (const std::string& name : fetches) program.Settle(name);
  for (const VarDesc& var : whole.vars()) {
    if (var.persistable) program.Settle(var.name);
  }
  return std::move(program).Finish();
}

}  // namespace sparsefluid
