// The last stage of a sharded lookup: gradients go to the owners of their keys. One collective
// serves any number of tables, and the ranks need not have gradients for the same ones.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "paddle/distributed/process_group.h"
#include "paddle/tensor/selected_rows.h"

namespace sparsefluid {

// Entry r goes to rank r.
struct RowsForOwners {
  std::vector<SelectedRows> by_rank;
};

// Each gradient with the number of its table, on which the ranks agree.
using TableGradients = std::vector<std::pair<int64_t, RowsForOwners>>;

struct Pushed {
  // What has come for each table, in the order of the ranks. Empty if no rank has a gradient.
  std::vector<std::optional<SelectedRows>> rows;
  std::vector<Tensor> sums;
};

// `patterns` has a tensor for each table, with the type and size of its rows. Each of `terms` is
// summed over all ranks, through one bucket for each type. All is on `place`, which must be the
// current one.
Pushed Push(ProcessGroup& group, Place place, std::string_view intent,
            const std::vector<Tensor>& patterns, const TableGradients& gradients,
            const std::vector<Tensor>& terms = {});

}  // namespace sparsefluid
