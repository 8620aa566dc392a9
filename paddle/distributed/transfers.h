// Collectives over many tensors at once, so that their number does not depend on how many there
// are. The tensors are on `place`, which must be the current one.
#pragma once

#include <vector>

#include "paddle/distributed/channel.h"

namespace sparsefluid {

// The result for one list: each rank's rows in turn, and how many those are.
struct Received {
  Tensor rows;
  Counts counts;
};

// Entry r of each list goes to rank r. A list's entries are alike but for their number of rows.
std::vector<Received> Exchange(Place place, const std::vector<std::vector<Tensor>>& lists);

// Each tensor's sum over all ranks, through one bucket for each type.
std::vector<Tensor> SumOverRanks(Place place, const std::vector<Tensor>& terms);

}  // namespace sparsefluid
