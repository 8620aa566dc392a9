// Which part of a sharded variable each rank of the current job owns.
#pragma once

#include <vector>

#include "paddle/framework/scope.h"
#include "paddle/framework/shard.h"
#include "paddle/io/checkpoint/ranks.h"

namespace sparsefluid {

Shard OwnShard(int64_t height);
// Where each rank's shard ends.
std::vector<int64_t> ShardEnds(int64_t height);

// The whole job if the scope is sharded, and otherwise this process alone.
checkpoint::Ranks RanksOf(const Scope& scope);

}  // namespace sparsefluid
