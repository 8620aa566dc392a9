// Reorders ops so that independent collectives stand together, and can become one.
#pragma once

#include <vector>

#include "paddle/base/function_ref.h"
#include "paddle/framework/program/op_desc.h"

namespace sparsefluid {

// The ops that can run, and then the collectives that can start, none of which needs another.
struct Wave {
  std::vector<OpDesc> local;
  std::vector<OpDesc> collectives;
};

// As few as the flow of data allows. Each list keeps the order of `ops`. A lookup that grows a
// table counts as only reading it.
std::vector<Wave> InWaves(const std::vector<OpDesc>& ops,
                          FunctionRef<bool(const OpDesc&)> is_collective);

// Each wave's collectives of one type become one op.
std::vector<OpDesc> JoinCollectives(const std::vector<OpDesc>& ops);

}  // namespace sparsefluid
