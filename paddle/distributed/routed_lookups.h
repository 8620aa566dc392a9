// A rank's own work in a sharded lookup that no program describes: routing the keys, pooling the
// rows that come back, and adding up their gradients. All is on the keys' place, which must be the
// current one. Threads may share one.
#pragma once

#include <vector>

#include "paddle/distributed/pull.h"
#include "paddle/distributed/transfers.h"
#include "paddle/tensor/lod_tensor.h"

namespace sparsefluid {

struct KeyBatch {
  LoDTensor keys;  // A list of int64, with a LoD if it is pooled.
  kernels::Pooling pooling = kernels::Pooling::kNone;
  Tensor weights;  // Perhaps one for each key of a pooled batch.
};

// Distinct keys by owner, and a row for each.
struct RowsForOwners {
  Tensor keys;
  RowsByRank values;
};

// Lookups in one growing table, whose distinct keys travel once for all of them.
class RoutedLookups {
 public:
  RoutedLookups(std::vector<KeyBatch> batches, kernels::Padding padding, int ranks,
                bool tallies_uses);

  const Route& route() const { return route_; }

  // Each lookup's result.
  std::vector<Tensor> Pool(const Reply& reply) const;
  // From the gradients of those results, of which some may be undefined, but not all. A key is left
  // out if only such lookups have it, or if `slots`, those of the reply, say that it read as zeros.
  RowsForOwners Gradient(const std::vector<Tensor>& of_results, const Tensor& slots) const;

 private:
  template <class T>
  std::vector<Tensor> PoolAs(const Tensor& rows) const;
  template <class T>
  Tensor SumAs(const std::vector<Tensor>& of_results, int64_t width) const;
  RowsForOwners Only(const Tensor& positions, const Tensor& sums) const;

  std::vector<KeyBatch> batches_;  // With positions among the route's keys, in place of keys.
  Route route_;
};

}  // namespace sparsefluid
