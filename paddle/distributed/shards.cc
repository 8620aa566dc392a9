#include "paddle/distributed/shards.h"

#include "paddle/distributed/process_group.h"

namespace sparsefluid {

Shard OwnShard(int64_t height) {
  const ProcessGroup& group = ProcessGroup::Current();
  return ShardOf(height, group.rank(), group.size());
}

std::vector<int64_t> ShardEnds(int64_t height) {
  const int ranks = ProcessGroup::Current().size();
  std::vector<int64_t> ends(ranks);
  for (int rank = 0; rank < ranks; ++rank) ends[rank] = ShardOf(height, rank, ranks).end;
  return ends;
}

checkpoint::Ranks RanksOf(const Scope& scope) {
  if (!scope.sharding()) return {};
  ProcessGroup& group = ProcessGroup::Current();
  return {group.rank(), group.size(), std::bind_front(&ProcessGroup::AllGather, &group)};
}

}  // namespace sparsefluid
