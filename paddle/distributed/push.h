// The last stage of a sharded lookup: gradients go to the owners of their keys. One collective
// serves any number of tables, and the ranks need not have gradients for the same ones.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "paddle/distributed/asked.h"
#include "paddle/distributed/process_group.h"
#include "paddle/tensor/selected_rows.h"

namespace sparsefluid {

// Entry r goes to rank r.
struct RowsForOwners {
  std::vector<SelectedRows> by_rank;
  // If set, there is a row for each key of that request, in order, and the keys are not sent.
  std::optional<Ticket> ticket;
};

// Each rank in turn gets its count of the rows.
RowsForOwners ByOwner(const Tensor& keys, const Tensor& rows, const Counts& counts);

// Each gradient with the number of its table, on which the ranks agree.
using TableGradients = std::vector<std::pair<int64_t, RowsForOwners>>;

// Returns what that rank asked this one for under that ticket.
using Recall = FunctionRef<Asked(int rank, Ticket ticket)>;

// It has slots only if all its keys were recalled, and had been found under one layout.
struct PushedRows : JoinedKeys {
  Tensor rows;
};

struct Pushed {
  // What has come for each table, in the order of the ranks. Empty if no rank has a gradient.
  std::vector<std::optional<PushedRows>> tables;
  std::vector<Tensor> sums;
};

// `patterns` has a tensor for each table, with the type and size of its rows. Each of `terms` is
// summed over all ranks, through one bucket for each type, while the rows travel. All is on
// `place`, which must be the current one.
Pushed Push(ProcessGroup& group, Place place, std::string_view intent,
            const std::vector<Tensor>& patterns, const TableGradients& gradients, Recall recall,
            const std::vector<Tensor>& terms = {});

// Only such sums. With kLater, they may be read after group.FinishTransfers().
std::vector<Tensor> SumOverRanks(ProcessGroup& group, Place place, std::string_view intent,
                                 const std::vector<Tensor>& terms,
                                 Completion completion = Completion::kNow);

}  // namespace sparsefluid
