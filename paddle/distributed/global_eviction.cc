// Each rank offers the standings of the keys that it would evict first, and every rank computes the
// same cutoff from all the offers. An offer is a little more than a fair share, so one round is
// nearly always enough.
#include "paddle/distributed/global_eviction.h"

#include <algorithm>
#include <cmath>

#include "paddle/distributed/process_group.h"
#include "paddle/distributed/transfers.h"

namespace sparsefluid {
namespace {

// One table, as every rank sees it.
struct GlobalEviction {
  Table& table;
  Counts sizes;
  int64_t excess = 0;

  Counts Offer() const {
    const int64_t share = CeilDiv(excess, std::ssize(sizes));
    Counts offer;
    for (const auto& [count, last_use] :
         table.FirstToEvict(std::min(excess, share + 4 * std::lround(std::sqrt(share))))) {
      offer.insert(offer.end(), {count, last_use});
    }
    return offer;
  }

  // A rank that has more keys than it offered may have some just after its last offer. So
  // only what is before that is certain to be first. Ties go to the lower rank.
  void Evict(const RowsByRank& offers) {
    using Candidate = std::pair<Standing, int>;
    std::vector<Candidate> candidates;
    Candidate horizon{{INT64_MAX, INT64_MAX}, 0};
    const int64_t* next = offers.rows.data<int64_t>();
    for (int rank = 0; rank < std::ssize(sizes); ++rank) {
      const int64_t offered = offers.counts[rank] / 2;
      for (int64_t i = 0; i < offered; ++i, next += 2) {
        candidates.emplace_back(Standing{next[0], next[1]}, rank);
      }
      if (offered < sizes[rank]) horizon = std::min(horizon, candidates.back());
    }
    std::erase_if(candidates, [&](const Candidate& candidate) { return candidate > horizon; });
    const auto end = candidates.begin() + std::min(excess, std::ssize(candidates));
    std::nth_element(candidates.begin(), end, candidates.end());
    std::for_each(candidates.begin(), end, [&](const Candidate& gone) { --sizes[gone.second]; });
    excess -= end - candidates.begin();

    table.EvictBeyond(sizes[ProcessGroup::Current().rank()]);
  }
};

// Every rank gets each of the lists.
std::vector<RowsByRank> Share(const std::vector<Counts>& lists) {
  std::vector<std::vector<Tensor>> copies;
  copies.reserve(lists.size());
  for (const Counts& list : lists) {
    copies.emplace_back(ProcessGroup::Current().size(), Tensor::FromVector(list));
  }
  return Exchange(ProcessGroup::Current(), CPUPlace(), copies).lists;
}

std::vector<GlobalEviction> GatherSizes(const std::vector<std::shared_ptr<Table>>& tables) {
  std::vector<GlobalEviction> bounded;
  std::vector<Counts> own_sizes;
  for (const std::shared_ptr<Table>& table : tables) {
    if (table->spec().policy.max_keys == 0) continue;
    bounded.push_back({*table, {}, -table->spec().policy.max_keys});
    own_sizes.push_back({table->size()});
  }
  if (bounded.empty()) return {};
  const std::vector<RowsByRank> sizes = Share(own_sizes);
  for (size_t i = 0; i < bounded.size(); ++i) {
    bounded[i].sizes = sizes[i].rows.ToVector<int64_t>();
    for (const int64_t size : bounded[i].sizes) bounded[i].excess += size;
  }
  return bounded;
}

}  // namespace

void EvictOverRanks(const std::vector<std::shared_ptr<Table>>& tables) {
  for (std::vector<GlobalEviction> all = GatherSizes(tables);;) {
    std::vector<GlobalEviction*> too_large;
    std::vector<Counts> offers;
    for (GlobalEviction& eviction : all) {
      if (eviction.excess > 0) offers.push_back(too_large.emplace_back(&eviction)->Offer());
    }
    if (too_large.empty()) return;
    const std::vector<RowsByRank> shared = Share(offers);
    for (size_t i = 0; i < too_large.size(); ++i) too_large[i]->Evict(shared[i]);
  }
}

}  // namespace sparsefluid
