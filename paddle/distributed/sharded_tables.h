// Growing tables that are sharded over a group, for callers with no program, such as PyTorch
// modules. Every call is a collective. If one throws anything but a CollectiveError, the caller
// must ReportFailure. They take the tables' locks, so the caller must not hold a StepLock.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "paddle/distributed/lookups.h"
#include "paddle/table/table.h"

namespace sparsefluid {

// This rank's shards, in an order on which the ranks agree, and all on one place. That must be the
// current one.
using Shards = std::vector<std::shared_ptr<Table>>;

// Pull, answered from the shards. A pull of nothing ends a pass. If it `remembers`, as all ranks
// must say alike, the replies have tickets.
std::optional<std::vector<Reply>> PullFrom(ProcessGroup& group, const Shards& shards,
                                           std::string_view intent,
                                           const std::vector<Request>& requests, PullMemory& memory,
                                           bool remembers);

// Lookups that have been pulled, with the gradients of their results.
struct PulledGradients {
  int64_t table;
  const RoutedLookups* lookups;
  const Reply* reply;
  std::vector<Tensor> of_results;
};

// Push, to the shards. What has come is divided by the number of ranks.
std::vector<std::optional<PushedRows>> PushTo(ProcessGroup& group, const Shards& shards,
                                              const std::vector<PulledGradients>& gradients,
                                              const PullMemory& memory);

// Returns this rank's shard of what the ranks have in their copies of a table. Where several have a
// key, the lowest one's row is kept. If the copies are equal, no rows are sent.
std::shared_ptr<Table> Divide(ProcessGroup& group, const std::shared_ptr<Table>& table);

}  // namespace sparsefluid
