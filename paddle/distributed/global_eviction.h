// `max_keys` for tables that are sharded over ranks.
#pragma once

#include <memory>
#include <vector>

#include "paddle/table/table.h"

namespace sparsefluid {

// Drops the keys that one process would: the least recently used of the current group. A
// collective, unless no table has that bound. Requires a StepLock on the tables.
void EvictOverRanks(const std::vector<std::shared_ptr<Table>>& tables);

}  // namespace sparsefluid
