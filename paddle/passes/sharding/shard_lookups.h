// The part of the sharding pass that rewrites a lookup in a sharded table: the distinct ids go to
// the ranks that own them, and their rows come back.
#pragma once

#include "paddle/passes/sharding/rank_program.h"

namespace sparsefluid {

bool IsShardedLookup(const RankProgram& program, const OpDesc& op);

// None of the lookups may need another's result. Those that agree share their distinct ids.
void ShardLookups(RankProgram& program, const std::vector<OpDesc>& lookups);

}  // namespace sparsefluid
