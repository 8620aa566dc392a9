// Lookups in sharded tables that no program describes, such as those of PyTorch modules. A rank
// routes the keys, pools the rows that come back, and adds up their gradients. All is on the keys'
// place, which must be the current one.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "paddle/distributed/pull.h"
#include "paddle/distributed/push.h"
#include "paddle/table/table.h"
#include "paddle/tensor/lod_tensor.h"

namespace sparsefluid {

struct KeyBatch {
  LoDTensor keys;  // A list of int64, with a LoD if it is pooled.
  kernels::Pooling pooling = kernels::Pooling::kNone;
  Tensor weights;  // Perhaps one for each key of a pooled batch.
};

// Lookups in one growing table, which are made together.
struct TableLookups {
  std::shared_ptr<Store> table;
  bool grows = false;
  std::vector<KeyBatch> batches;
  kernels::Padding padding;
};

// How a lookup draws the rows of missing keys, or nothing if it does not grow the table.
std::optional<Uniform> InitializerOf(const Store& table, bool grows);

// Lookups whose distinct keys travel once for all of them. Threads may share one.
class RoutedLookups {
 public:
  RoutedLookups(TableLookups lookups, int ranks, bool tallies_uses);

  const Route& route() const { return route_; }
  int64_t key_count() const { return route_.positions.numel(); }  // With repeats.

  // Each lookup's result.
  std::vector<Tensor> Pool(const Reply& reply) const;
  // This rank's term of the mean over the ranks, from the gradients of those results. Some may be
  // undefined, but not all. A key is left out if only such lookups have it, or if the reply's slots
  // say that it read as zeros. If none is left out, the result has the reply's ticket.
  RowsForOwners Gradient(const std::vector<Tensor>& of_results, const Reply& reply) const;

 private:
  template <class T>
  Tensor SumAs(const std::vector<Tensor>& of_results, int64_t width) const;

  std::vector<KeyBatch> batches_;  // With positions among the route's keys, in place of keys.
  Route route_;
};

// Each call comes with whether it tallies uses. All are on one place.
std::vector<RoutedLookups> RouteAll(std::vector<std::pair<TableLookups, bool>> calls, int ranks);

// Returns the results of all the calls in turn.
using PulledCall = std::pair<const RoutedLookups*, const Reply*>;
std::vector<Tensor> PoolAll(const std::vector<PulledCall>& calls);

}  // namespace sparsefluid
