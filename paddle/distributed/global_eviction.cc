// Each rank offers the standings of the keys that it would evict first, and every rank computes the
// same cutoff from all the offers. An offer is a little more than a fair share, so one round is
// nearly always enough.
#include "paddle/distributed/global_eviction.h"

#include <algorithm>
#include <cmath>

#include "paddle/distributed/messages.h"
#include "paddle/distributed/process_group.h"

namespace sparsefluid {
namespace {

// One table, as every rank sees it.
struct GlobalEviction {
  Table& table;
  Counts sizes;
  int64_t excess = 0;

  void Offer(Outbox& outbox) const {
    const int64_t share = CeilDiv(excess, std::ssize(sizes));
    const std::vector<Standing> offer =
        table.FirstToEvict(std::min(excess, share + 4 * std::lround(std::sqrt(share))));
    for (int rank = 0; rank < std::ssize(sizes); ++rank) {
      outbox.Write(rank, {std::ssize(offer)});
      for (const auto& [count, last_use] : offer) outbox.Write(rank, {count, last_use});
    }
  }

  // A rank that has more keys than it offered may have some just after its last offer. So
  // only what is before that is certain to be first. Ties go to the lower rank.
  void Evict(Inbox& offers) {
    using Candidate = std::pair<Standing, int>;
    std::vector<Candidate> candidates;
    Candidate horizon{{INT64_MAX, INT64_MAX}, 0};
    for (int rank = 0; rank < std::ssize(sizes); ++rank) {
      const int64_t offered = offers.Read(rank);
      for (int64_t i = 0; i < offered; ++i) {
        candidates.emplace_back(Standing{offers.Read(rank), offers.Read(rank)}, rank);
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

std::vector<GlobalEviction> GatherSizes(ProcessGroup& group,
                                        const std::vector<std::shared_ptr<Table>>& tables) {
  std::vector<GlobalEviction> bounded;
  Outbox outbox(group, CPUPlace());
  for (const std::shared_ptr<Table>& table : tables) {
    if (table->spec().policy.max_keys == 0) continue;
    bounded.push_back({*table, {}, -table->spec().policy.max_keys});
    const int64_t size = table->size();
    for (int rank = 0; rank < group.size(); ++rank) outbox.Write(rank, {size});
  }
  if (bounded.empty()) return {};
  Inbox sizes = Deliver(group, Str("the sizes of ", bounded.size(), " bounded tables"), outbox);
  for (GlobalEviction& eviction : bounded) {
    for (int rank = 0; rank < group.size(); ++rank) {
      eviction.excess += eviction.sizes.emplace_back(sizes.Read(rank));
    }
  }
  return bounded;
}

}  // namespace

void EvictOverRanks(const std::vector<std::shared_ptr<Table>>& tables) {
  ProcessGroup& group = ProcessGroup::Current();
  for (std::vector<GlobalEviction> all = GatherSizes(group, tables);;) {
    std::vector<GlobalEviction*> too_large;
    Outbox outbox(group, CPUPlace());
    for (GlobalEviction& eviction : all) {
      if (eviction.excess > 0) too_large.emplace_back(&eviction)->Offer(outbox);
    }
    if (too_large.empty()) return;
    Inbox offers = Deliver(group, "evicting keys", outbox);
    for (GlobalEviction* eviction : too_large) eviction->Evict(offers);
  }
}

}  // namespace sparsefluid
