#include "paddle/distributed/shards.h"

#include "paddle/distributed/process_group.h"
#include "paddle/framework/scope_lock.h"
#include "paddle/table/table.h"

namespace sparsefluid {

Shard ShardOf(int64_t height, int rank) {
  const int64_t whole = height > 0 ? height : kPartitions;
  const int ranks = ProcessGroup::Current().size();
  return {whole * rank / ranks, whole * (rank + 1) / ranks};
}

Shard OwnShard(int64_t height) { return ShardOf(height, ProcessGroup::Current().rank()); }

std::vector<int64_t> ShardEnds(int64_t height) {
  std::vector<int64_t> ends(ProcessGroup::Current().size());
  for (int rank = 0; rank < std::ssize(ends); ++rank) ends[rank] = ShardOf(height, rank).end;
  return ends;
}

void KeepOwnShard(const std::string& name, Variable& variable, const ShardSpec& shard_spec) {
  const Shard own = OwnShard(shard_spec.height);
  const Variable present = Snapshot(variable);
  if (present.table()) return present.table()->KeepPartitions(own.begin, own.end);
  const LoDTensor* const dense = present.tensor();
  if (dense == nullptr || !dense->defined() || dense->dims()[0] == own.size()) return;
  Require(dense->dims()[0] == shard_spec.height, "\"", name, "\" has ", dense->dims()[0],
          " rows, but must have all ", shard_spec.height, " or this rank's ", own.size());
  const LoDTensor part = dense->SliceRows(own.begin, own.end).CopyTo(dense->place());
  std::optional<ScopeLock> lock;
  if (variable.scope_mutexes()) lock.emplace(variable.scope_mutexes(), Purpose::kLoading);
  variable = part;
}

}  // namespace sparsefluid
