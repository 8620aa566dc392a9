// Rewrites the program of one process into this rank's program. Together, the ranks then compute
// what that process would on their batches joined in rank order.
#pragma once

#include "paddle/framework/sharding.h"
#include "paddle/passes/schedule.h"

namespace sparsefluid {

// Whether each rank feeds its own rows of the variable. If not, all must feed the same value.
inline bool IsOfTheBatch(const VarDesc& fed) {
  return fed.kind == VarKind::kSelectedRows || fed.dims.rank() == 0 || fed.dims[0] == kUnknown;
}

// For the current job. Throws, naming the op, where the ranks could not give one process's result.
Program ShardProgram(const Program& whole, const Sharding& sharding,
                     const std::vector<std::string>& fetches);

}  // namespace sparsefluid
