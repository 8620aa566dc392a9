// Growing tables that are sharded over a group, for callers with no program, such as PyTorch
// modules. Every call is a collective. If one throws anything but a CollectiveError, the caller
// must ReportFailure. They take the tables' locks, so the caller must not hold a StepLock.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "paddle/distributed/routed_lookups.h"
#include "paddle/table/table.h"

namespace sparsefluid {

// This rank's shards, in an order on which the ranks agree, and all on one place. That must be the
// current one.
using Shards = std::vector<std::shared_ptr<Table>>;

// Pull, answered from the shards.
std::optional<std::vector<Reply>> PullFrom(ProcessGroup& group, const Shards& shards,
                                           std::string_view intent,
                                           const std::vector<Request>& requests);

// The last stage of a sharded lookup. Each gradient, with the number of its table, goes to the
// owners. Returns what has come for each shard, in the order of the ranks and divided by their
// number, or nothing for a table for which no rank has a gradient.
std::vector<std::optional<SelectedRows>> Push(
    ProcessGroup& group, const Shards& shards,
    const std::vector<std::pair<int64_t, RowsForOwners>>& gradients);

// Returns this rank's shard of what the ranks have in their copies of a table. Where several have a
// key, the lowest one's row is kept. If the copies are equal, no rows are sent.
std::shared_ptr<Table> Divide(ProcessGroup& group, const std::shared_ptr<Table>& table);

}  // namespace sparsefluid
