// One rank's part of a sharded variable.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "paddle/base/function_ref.h"
#include "paddle/framework/sharding.h"
#include "paddle/framework/variable.h"

namespace sparsefluid {

// A range of rows, or of partitions if the variable's height is 0.
struct Shard {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

// Returns every rank's text. `intent` says what they are doing, for the error if not all do it.
using AllGather =
    FunctionRef<std::vector<std::string>(std::string_view intent, std::string_view mine)>;

Shard ShardOf(int64_t height, int rank, int ranks);

// These take the lock of the variable's scope, if it has one.

// Cuts a table, or a dense tensor that is still whole, down to `own`. Quick if that has been done.
// The caller must not hold a StepLock on the table. If keys have been assigned to it, this is a
// collective, which throws if a rank has dropped a key that its owner may lack.
void KeepShard(const std::string& name, Variable& variable, const ShardSpec& spec, Shard own,
               AllGather all_gather);
// The same for a SelectedRows that is no table, such as an accumulated gradient that was just
// loaded. The ids of a fixed table then count from the shard's first row.
void KeepShardOfRows(Variable& variable, const ShardSpec& spec, Shard own);

}  // namespace sparsefluid
