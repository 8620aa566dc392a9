#include "paddle/distributed/route.h"

#include <bit>

#include "paddle/distributed/shards.h"
#include "paddle/tensor/index_lists.h"

namespace sparsefluid {
namespace {

constexpr int kHashBits = 63;

// Each owner has a range of it: for a fixed table of the id, or else of its partition's hash.
Tensor OwnerOrderOf(const Tensor& ids, int64_t height) {
  return height == 0 ? IndexLists(ids.place()).HashPrefixes(ids, kHashBits) : ids;
}

void TallyUses(Route& route) {
  const IndexLists lists(route.keys.place());
  const Tensor kept =
      lists.Where(kernels::IsBetween<int64_t>{Items(route.positions).data, 0, INT64_MAX}, 0,
                  route.positions.numel());
  const auto bits = static_cast<int>(std::bit_width<uint64_t>(route.keys.numel() | 1));
  const Tensor order = lists.Take(kept, lists.Order(lists.Take(route.positions, kept), bits));
  const Tensor sorted = lists.Take(route.positions, order);
  const Tensor starts =
      lists.Where(kernels::DiffersFromPrevious{Items(sorted).data}, 0, sorted.numel());
  route.occurrences = lists.New(starts.numel());
  route.last_seen = lists.New(starts.numel());
  lists->ForEach(kernels::CountRuns{Items(order), Items(starts), route.occurrences.data<int64_t>(),
                                    route.last_seen.data<int64_t>()},
                 starts.numel(), sizeof(int64_t));
}

}  // namespace

Grouped GroupByOwner(const Tensor& ids, int64_t height, int ranks) {
  Counts ends = ShardEnds(height, ranks);
  if (height == 0) {
    ends.back() = 0;  // It would overflow, and the last end is never read.
    for (int64_t& end : ends) end <<= kHashBits - kPartitionBits;
  }
  const IndexLists lists(ids.place());
  Grouped groups{lists.New(ids.numel()), lists.New(ids.numel()), Counts(ranks)};
  kernels::BackendFor(ids.place())
      .rows->GroupBySection(Items(OwnerOrderOf(ids, height)), SpanOf(ends),
                            groups.positions.data<int64_t>(), groups.ids.data<int64_t>(),
                            groups.counts.data());
  if (height == 0) groups.ids = lists.Take(ids, groups.positions);
  return groups;
}

Route RouteIds(const Tensor& ids, kernels::Padding padding, int64_t height, int ranks,
               bool tallies_uses) {
  const IndexLists lists(ids.place());
  const Tensor positions = lists.New(ids.numel());
  const Tensor distinct = lists.New(ids.numel());
  const int64_t count = lists->NumberDistinct(Items(ids), padding, positions.data<int64_t>(),
                                              distinct.data<int64_t>());
  const Grouped keys = GroupByOwner(distinct.SliceRows(0, count), height, ranks);
  const Tensor in_groups = lists.New(count);
  lists->ForEach(kernels::Invert{Items(keys.positions).data, in_groups.data<int64_t>()}, count,
                 sizeof(int64_t));
  lists->ForEach(kernels::Renumber{positions.data<int64_t>(), Items(in_groups).data}, ids.numel(),
                 sizeof(int64_t));
  Route route{keys.ids, keys.counts, positions};
  if (tallies_uses) TallyUses(route);
  return route;
}

}  // namespace sparsefluid
