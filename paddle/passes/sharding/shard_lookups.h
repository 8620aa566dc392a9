// The part of the sharding pass that turns lookups in divided tables into trips to their owners.
#pragma once

#include "paddle/passes/sharding/rank_program.h"

namespace sparsefluid {

bool IsDividedLookup(const RankProgram& program, const OpDesc& op);

// None of the lookups may need another's result. Those that agree share their distinct ids.
void ShardLookups(RankProgram& program, const std::vector<OpDesc>& lookups);

}  // namespace sparsefluid
