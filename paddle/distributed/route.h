// The first stage of a sharded lookup, which needs no other rank: finding a batch's distinct ids,
// and grouping them by the ranks that own them. All is on the ids' place, which must be the current
// one.
#pragma once

#include "paddle/distributed/channel.h"
#include "paddle/kernels/math/ids.h"

namespace sparsefluid {

struct Grouped {
  Tensor positions;  // By owner, and within each in their own order.
  Tensor ids;        // At those positions, as their owners know them.
  Counts counts;
};
// `height` is that of a fixed table, or 0 for a growing one.
Grouped GroupByOwner(const Tensor& ids, int64_t height, int ranks);

struct Route {
  Tensor keys;  // Distinct, and by owner. A fixed table's count from their owner's first row.
  Counts counts;
  Tensor positions;  // Of each id among `keys`, or kNoSlot for padding.
  // Only if uses are tallied: how often each key occurs, and where it last does.
  Tensor occurrences;
  Tensor last_seen;
};
Route RouteIds(const Tensor& ids, kernels::Padding padding, int64_t height, int ranks,
               bool tallies_uses);

}  // namespace sparsefluid
