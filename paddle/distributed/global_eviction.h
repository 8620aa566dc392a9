// `max_keys` for tables that the ranks divide.
#pragma once

#include <memory>
#include <vector>

#include "paddle/table/table.h"

namespace sparsefluid {

// Drops the keys that one process would: the least recently used of the whole job. A collective,
// unless no table has that bound. The caller holds the tables' turns.
void EvictOverRanks(const std::vector<std::shared_ptr<Table>>& tables);

}  // namespace sparsefluid
