#include "paddle/distributed/shards.h"

#include "paddle/distributed/process_group.h"
#include "paddle/framework/scope_lock.h"
#include "paddle/table/table.h"

namespace sparsefluid {

Shard ShardOf(int64_t height, int rank) {
  const int64_t whole = height > 0 ? height : kPartitions;
  const int ranks = Job::Current().size();
  return {whole * rank / ranks, whole * (rank + 1) / ranks};
}

Shard OwnShard(int64_t height) { return ShardOf(height, Job::Current().rank()); }

std::vector<int64_t> ShardEnds(int64_t height) {
  std::vector<int64_t> ends(Job::Current().size());
  for (int rank = 0; rank < std::ssize(ends); ++rank) ends[rank] = ShardOf(height, rank).end;
  return ends;
}

void KeepOwnShard(const std::string& name, Variable& variable, const Division& division) {
  const Shard own = OwnShard(division.height);
  const Variable present = Snapshot(variable);
  if (const std::shared_ptr<Table> table = present.table()) {
    const std::shared_lock no_fork(ForkBarrier::Get());
    const std::lock_guard turn(table->turn());
    if (!table->may_have_strays()) return;
    const std::unique_lock lock(table->mutex());
    const PlaceGuard guard(table->place());
    return table->KeepPartitions(own.begin, own.end);
  }
  const LoDTensor* const dense = present.tensor();
  if (dense == nullptr || !dense->defined() || dense->dims()[0] == own.size()) return;
  Require(dense->dims()[0] == division.height, "\"", name, "\" has ", dense->dims()[0],
          " rows, but must have all ", division.height, " or this rank's ", own.size());
  const LoDTensor part = dense->SliceRows(own.begin, own.end).CopyTo(dense->place());
  std::optional<ScopeHold> hold;
  if (variable.scope_locks()) hold.emplace(variable.scope_locks(), Purpose::kLoading);
  variable = part;
}

}  // namespace sparsefluid
