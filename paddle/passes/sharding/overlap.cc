#include "paddle/passes/sharding/overlap.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "paddle/passes/dataflow.h"

namespace sparsefluid {
namespace {

// Each bucket costs an exchange of headers, so there are few, and none is small.
constexpr int64_t kLeastBucketBytes = 512 << 10;
constexpr int64_t kMostBuckets = 8;

// Has `op` leave that slot's outputs in flight, and adds them to the op that awaits them.
void LeaveInFlight(Program& program, OpDesc& op, const char* slot, OpDesc& await) {
  op.attrs["in_flight"] = true;
  await.type = "await_transfers";
  await.role = op.role;
  await.origin = op.origin;
  for (std::string& name : op.outputs.at(slot)) {
    VarDesc coming = program.Var(name);
    await.outputs["Out"].push_back(name);
    coming.name = name += "@IN_FLIGHT";
    coming.persistable = false;
    await.inputs["X"].push_back(name);
    program.AddVar(std::move(coming));
  }
}

// Returns lists of positions among the Terms. The gradient that is ready last is in none.
std::vector<std::vector<size_t>> EarlyBuckets(const Program& program, const OpDesc& exchange,
                                              const std::map<std::string, size_t>& ready_at) {
  const std::vector<std::string>& terms = exchange.inputs.at("Terms");
  const auto bytes_of = [&](size_t i) {
    return program.Var(terms[i]).dims.numel() * SizeOf(program.Var(terms[i]).dtype);
  };
  std::vector<size_t> order;
  int64_t all_bytes = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!ready_at.contains(terms[i]) || !IsFloat(program.Var(terms[i]).dtype) || bytes_of(i) <= 0)
      continue;
    order.push_back(i);
    all_bytes += bytes_of(i);
  }
  std::ranges::stable_sort(order, {}, [&](size_t i) { return ready_at.at(terms[i]); });

  std::vector<std::vector<size_t>> buckets(1);
  for (int64_t bytes = 0; const size_t i : order) {
    if (bytes >= std::max(kLeastBucketBytes, all_bytes / kMostBuckets)) {
      buckets.emplace_back();
      bytes = 0;
    }
    buckets.back().push_back(i);
    bytes += bytes_of(i);
  }
  buckets.pop_back();
  return buckets;
}

// The variables that some ops use.
class Footprint {
 public:
  void Add(const OpDesc& op) {
    for (std::string& name : NamesIn(op.inputs)) read_.insert(std::move(name));
    for (std::string& name : SchemaOf(op).Writes(op)) written_.insert(std::move(name));
  }

  // Whether it makes no difference if `op` runs before those ops or after them.
  bool CommutesWith(const OpDesc& op) const {
    const auto is_written = [&](const std::string& name) { return written_.contains(name); };
    const auto is_used = [&](const std::string& name) {
      return is_written(name) || read_.contains(name);
    };
    return !SchemaOf(op).collective && std::ranges::none_of(NamesIn(op.inputs), is_written) &&
           std::ranges::none_of(SchemaOf(op).Writes(op), is_used);
  }

 private:
  std::set<std::string> read_, written_;
};

void AppendAsEarlyAsPossible(const OpDesc& op, std::vector<OpDesc>& ops) {
  Footprint footprint;
  footprint.Add(op);
  auto at = ops.end();
  while (at != ops.begin() && footprint.CommutesWith(at[-1])) --at;
  ops.insert(at, op);
}

// Only ops that use the model's weights are worth the wait.
void AppendBeforeIndependentOps(Program& program, OpDesc pull, std::vector<OpDesc>& ops) {
  Footprint staying;
  staying.Add(pull);
  std::vector<size_t> moving;  // From last to first.
  bool uses_weights = false;
  for (size_t at = ops.size(); at-- > 0 && !SchemaOf(ops[at]).collective;) {
    if (!staying.CommutesWith(ops[at])) {
      staying.Add(ops[at]);
      continue;
    }
    moving.push_back(at);
    for (const std::string& name : NamesIn(ops[at].inputs)) {
      uses_weights |= program.Var(name).persistable && program.Var(name).dims.rank() > 1;
    }
  }
  if (!uses_weights) return ops.push_back(std::move(pull));

  OpDesc await;
  LeaveInFlight(program, pull, "Rows", await);
  ops.push_back(std::move(pull));
  ops.reserve(ops.size() + moving.size() + 1);
  for (auto at = moving.rbegin(); at != moving.rend(); ++at) ops.push_back(ops[*at]);
  ops.push_back(std::move(await));
  for (const size_t at : moving) ops.erase(ops.begin() + static_cast<ptrdiff_t>(at));
}

}  // namespace

void SplitLargeSums(Program& program) {
  std::vector<OpDesc> ops;
  std::map<std::string, size_t> ready_at;  // Of the gradients since the last collective.
  for (OpDesc op : std::vector(program.ops())) {
    if (!SchemaOf(op).collective) {
      for (const std::string& name : NamesIn(op.outputs)) {
        if (op.role == OpRole::kBackward) ready_at[name] = ops.size();
      }
      ops.push_back(std::move(op));
      continue;
    }
    OpDesc await;
    if (op.inputs.contains("Terms")) {
      std::vector<std::string>&terms = op.inputs.at("Terms"), &sums = op.outputs.at("Sums");
      for (const std::vector<size_t>& bucket : EarlyBuckets(program, op, ready_at)) {
        OpDesc& early = ops.emplace_back(OpDesc{op.type});
        early.role = op.role;
        early.origin = op.origin;
        for (const size_t i : bucket) {
          early.inputs["Terms"].push_back(std::exchange(terms[i], {}));
          early.outputs["Sums"].push_back(std::exchange(sums[i], {}));
        }
        LeaveInFlight(program, early, "Sums", await);
      }
      std::erase(terms, "");
      std::erase(sums, "");
    }
    ops.push_back(std::move(op));
    if (!await.type.empty()) ops.push_back(std::move(await));
    ready_at.clear();
  }
  program.ReplaceOps(std::move(ops));
}

Program OverlapTransfers(Program program) {
  std::vector<OpDesc> ops;
  for (OpDesc& op : std::vector(program.ops())) {
    if (op.type == "pull_rows") {
      AppendBeforeIndependentOps(program, std::move(op), ops);
    } else if (op.type == "exchange" && AttrOf<bool>(op, "in_flight")) {
      AppendAsEarlyAsPossible(op, ops);
    } else {
      ops.push_back(std::move(op));
    }
  }
  program.ReplaceOps(std::move(ops));
  return program;
}

}  // namespace sparsefluid
