// Which part of a sharded variable each rank of the current group owns.
#pragma once

#include <vector>

#include "paddle/framework/scope.h"
#include "paddle/framework/shard.h"
#include "paddle/io/checkpoint/ranks.h"

namespace sparsefluid {

Shard OwnShard(int64_t height);
// Where each rank's shard ends.
std::vector<int64_t> ShardEnds(int64_t height, int ranks);

// The group that the scope holds, or else the default one if it is sharded, or else null.
std::shared_ptr<ProcessGroup> GroupOf(const Scope& scope);
// That group, or this process alone.
checkpoint::Ranks RanksOf(const Scope& scope);

}  // namespace sparsefluid
