#include "paddle/distributed/shards.h"

#include "paddle/distributed/process_group.h"

namespace sparsefluid {

Shard OwnShard(int64_t height) {
  const ProcessGroup& group = ProcessGroup::Current();
  return ShardOf(height, group.rank(), group.size());
}

std::vector<int64_t> ShardEnds(int64_t height, int ranks) {
  std::vector<int64_t> ends(ranks);
  for (int rank = 0; rank < ranks; ++rank) ends[rank] = ShardOf(height, rank, ranks).end;
  return ends;
}

std::shared_ptr<ProcessGroup> GroupOf(const Scope& scope) {
  if (std::shared_ptr<ProcessGroup> group = scope.process_group()) return group;
  return scope.sharding() ? ProcessGroup::Default() : nullptr;
}

checkpoint::Ranks RanksOf(const Scope& scope) {
  const std::shared_ptr<ProcessGroup> group = GroupOf(scope);
  if (!group) return {};
  return {group->rank(), group->size(), std::bind_front(&ProcessGroup::AllGather, group),
          std::bind_front(&ProcessGroup::LockCollectives, group)};
}

}  // namespace sparsefluid
