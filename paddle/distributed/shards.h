// Which part of a sharded variable each rank of the current job owns.
#pragma once

#include <vector>

#include "paddle/framework/sharding.h"
#include "paddle/framework/variable.h"

namespace sparsefluid {

// Of rows, or of partitions if the height is 0.
struct Shard {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

Shard ShardOf(int64_t height, int rank);
Shard OwnShard(int64_t height);
// One for each rank.
std::vector<int64_t> ShardEnds(int64_t height);

// Cuts a table, or a dense tensor that is still whole, down to this rank's part. Quick if that has
// been done. The caller must not hold a StepLock on the table.
void KeepOwnShard(const std::string& name, Variable& variable, const ShardSpec& shard_spec);

}  // namespace sparsefluid
