#include "paddle/executor/distributed_step.h"

#include <algorithm>
#include <functional>
#include <set>

#include "paddle/base/hash_keys.h"
#include "paddle/distributed/global_eviction.h"
#include "paddle/distributed/process_group.h"
#include "paddle/distributed/shards.h"
#include "paddle/passes/sharding/shard.h"

namespace sparsefluid {
namespace {

std::string DescribeCommonFeed(const Feed& feed) {
  const LoDTensor* const fed = feed.value.tensor();
  const Tensor values = fed != nullptr && fed->defined() ? fed->CopyTo(CPUPlace()) : Tensor();
  const std::string_view bytes(reinterpret_cast<const char*>(values.raw()), values.bytes());
  return Str("the feed \"", feed.name, "\" with checksum ", KeyHasher("")(bytes),
             "; its shape is fixed, so it cannot differ by rank\n");
}

}  // namespace

DistributedStep::DistributedStep(const Program& program, const Boundary& boundary,
                                 const Scope& scope, const Sharding& sharding,
                                 const std::map<std::string, Variable*>& persistables,
                                 const std::vector<Variable*>& changed)
    : synchronized_runs_(&scope.synchronized_runs()) {
  const std::set<std::string> feeds(boundary.feeds.begin(), boundary.feeds.end());
  description_ = Str("a run that is fed [", Join(feeds), "] and fetches [", Join(boundary.fetches),
                     "]\n", program);
  digest_ = KeyHasher("")(description_);
  for (const std::string& name : feeds) {
    if (!IsOfTheBatch(program.Var(name)))
      common_feeds_.push_back(std::find(boundary.feeds.begin(), boundary.feeds.end(), name) -
                              boundary.feeds.begin());
  }
  for (const auto& [name, variable] : persistables) {
    if (const auto found = sharding.find(name); found != sharding.end()) {
      const bool is_changed = std::count(changed.begin(), changed.end(), variable) > 0;
      sharded_.push_back({name, variable, found->second, is_changed});
    } else if (!changed.empty() && !feeds.contains(name)) {
      to_copy_.emplace(name, variable);
    }
  }
}

DistributedStep::DistributedStep(const std::vector<Variable*>& changed) {
  for (Variable* const table : changed) sharded_.push_back({"", table, {}, /*is_changed=*/true});
}

void DistributedStep::KeepOwnShards() const {
  const auto all_gather = std::bind_front(&ProcessGroup::AllGather, &ProcessGroup::Current());
  for (const ShardedVariable& part : sharded_) {
    KeepShard(part.name, *part.variable, part.shard_spec, OwnShard(part.shard_spec.height),
              all_gather);
  }
}

void DistributedStep::Begin(const std::vector<Feed>& feeds, Place place) const {
  if (synchronized_runs_ == nullptr) return;
  ProcessGroup& process_group = ProcessGroup::Current();
  std::string of_feeds;
  for (const size_t i : common_feeds_) of_feeds += DescribeCommonFeed(feeds[i]);
  process_group.Announce(description_ + of_feeds);
  // The scope remembers this and not the plan, since one rank alone may have made a new plan.
  if (to_copy_.empty() || synchronized_runs_->contains(digest_)) return;

  std::string intent = "copies of rank 0's variables\n";
  std::vector<Tensor> copied;
  for (const auto& [name, variable] : to_copy_) {
    LoDTensor* const dense = variable->tensor();
    if (dense == nullptr || !dense->defined()) continue;
    dense->MoveTo(place);
    dense->MakeExclusive();
    intent += Str(name, ": ", dense->dtype(), dense->dims(), "\n");
    copied.push_back(*dense);
  }
  const Headers headers(process_group.size(), {.is_on_gpu = !place.is_cpu()});
  process_group.Together(intent, headers, [&](Channel& channel, const Headers& /*theirs*/) {
    for (const Tensor& values : copied) channel.BroadcastFromFirst(values);
  });
  synchronized_runs_->insert(digest_);
}

void DistributedStep::AgreeToUpdate() { ProcessGroup::Current().Agree("the end of a run"); }

void DistributedStep::FinishStep() const {
  std::vector<std::shared_ptr<Table>> tables;
  for (const ShardedVariable& part : sharded_) {
    if (part.is_changed && part.variable->table()) tables.push_back(part.variable->table());
  }
  EvictOverRanks(tables);
}

}  // namespace sparsefluid
