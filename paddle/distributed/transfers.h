// One collective over many tensors, so that the number of collectives does not depend on how many
// there are. The tensors are on `place`, which must be the current one.
#pragma once

#include <vector>

#include "paddle/distributed/process_group.h"

namespace sparsefluid {

// Each rank's rows in turn, and how many those are.
struct RowsByRank {
  Tensor rows;
  Counts counts;
};

struct Exchanged {
  std::vector<RowsByRank> lists;
  std::vector<Tensor> sums;
};

// Entry r of each list goes to rank r. A list's entries are alike but for their number of rows.
// Each of `terms` is summed over all ranks, through one bucket for each type.
Exchanged Exchange(ProcessGroup& group, Place place, const std::vector<std::vector<Tensor>>& lists,
                   const std::vector<Tensor>& terms = {});

}  // namespace sparsefluid
