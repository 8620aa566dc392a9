#include "paddle/passes/schedule.h"

#include <algorithm>
#include <set>

#include "paddle/framework/op_registry.h"

namespace sparsefluid {
namespace {

using Names = std::set<std::string>;

std::vector<std::string> WritesOf(const OpDesc& op) {
  return OpRegistry::Global().Get(op.type).Writes(op);
}

bool AnyIn(const std::vector<std::string>& names, const Names& set) {
  return std::any_of(names.begin(), names.end(), [&](auto& name) { return set.contains(name); });
}

void RequireKnownOps(const Program& program) {
  Names unknown;
  for (const OpDesc& op : program.ops()) {
    if (OpRegistry::Global().Find(op.type) == nullptr) unknown.insert(op.type);
  }
  if (!unknown.empty()) Fail("the program uses ops that sparsefluid lacks: ", Join(unknown));
}

}  // namespace

Program Prune(Program program, const Boundary& boundary) {
  RequireKnownOps(program);
  const Names fed(boundary.feeds.begin(), boundary.feeds.end());
  Names needed;
  const auto need = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (!fed.contains(name)) needed.insert(name);
    }
  };
  need(boundary.fetches);
  for (const VarDesc& var : program.vars()) {
    if (var.persistable) needed.insert(var.name);
  }

  std::vector<OpDesc> kept;
  for (auto op = program.ops().rbegin(); op != program.ops().rend(); ++op) {
    if (!AnyIn(WritesOf(*op), needed)) continue;
    kept.push_back(*op);
    need(NamesIn(op->inputs));
  }
  program.ReplaceOps({kept.rbegin(), kept.rend()});
  return program;
}

Program DeferUpdates(Program program) {
  std::vector<OpDesc> ops = program.ops();
  std::vector<OpDesc> staying;  // Both from last to first.
  std::vector<OpDesc> deferred;
  Names read_later;
  Names written_later;
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    const std::vector<std::string> reads = NamesIn(op->inputs);
    const std::vector<std::string> writes = WritesOf(*op);
    if (OpRegistry::Global().Get(op->type).OnlyUpdates() && !AnyIn(writes, read_later) &&
        !AnyIn(writes, written_later) && !AnyIn(reads, written_later)) {
      deferred.push_back(std::move(*op));
      continue;
    }
    read_later.insert(reads.begin(), reads.end());
    written_later.insert(writes.begin(), writes.end());
    staying.push_back(std::move(*op));
  }
  std::vector<OpDesc> ordered(staying.rbegin(), staying.rend());
  ordered.insert(ordered.end(), deferred.rbegin(), deferred.rend());
  program.ReplaceOps(std::move(ordered));
  return program;
}

}  // namespace sparsefluid
