// What a run does besides its ops when its scope is shared with the ranks of the current group.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "paddle/executor/executor.h"
#include "paddle/passes/schedule.h"

namespace sparsefluid {

// AgreeToUpdate and FinishStep are collectives, and so is Begin the first time.
class DistributedStep {
 public:
  // Takes a program that is pruned but not yet sharded. The variables must outlive this.
  DistributedStep(const Program& program, const Boundary& boundary, const Scope& scope,
                  const Sharding& sharding, const std::map<std::string, Variable*>& persistables,
                  const std::vector<Variable*>& changed);
  // For ranks that each run a program of their own, which changes only shards of growing tables.
  explicit DistributedStep(const std::vector<Variable*>& changed);

  // Drops what the script has put in sharded variables that belongs to other ranks.
  void KeepOwnShards() const;
  // Has the next collective check that all ranks run this program, and that their replicated feeds
  // are equal. Before it first trains in the scope, rank 0's replicated tensors replace the
  // others'.
  void Begin(const std::vector<Feed>& feeds, Place place) const;
  // Returns once no rank can reject its input any more.
  static void AgreeToUpdate();
  void FinishStep() const;

 private:
  struct ShardedVariable {
    std::string name;
    Variable* variable;
    ShardSpec shard_spec;
    bool is_changed;
  };

  std::string description_;
  std::vector<size_t> common_feeds_;
  std::vector<ShardedVariable> sharded_;
  std::map<std::string, Variable*> to_copy_;
  int64_t digest_ = 0;  // Of the description.
  std::set<int64_t>* synchronized_runs_ = nullptr;
};

}  // namespace sparsefluid
