// What a run does besides its ops when its scope is sharded over the ranks of a job.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "paddle/executor/executor.h"
#include "paddle/passes/schedule.h"

namespace sparsefluid {

// Begin, AgreeToUpdate and FinishStep are collectives.
class DistributedStep {
 public:
  // Takes a program that is pruned but not yet sharded. The variables must outlive this.
  DistributedStep(const Program& program, const Boundary& boundary, const Sharding& sharding,
                  const std::map<std::string, Variable*>& persistables,
                  const std::vector<Variable*>& changed);

  // Drops what the script has put in sharded variables that belongs to other ranks.
  void KeepOwnShards() const;
  // Checks that all ranks run this program, and that their replicated feeds are equal. Before a new
  // plan trains, rank 0's copy of each replicated tensor replaces the others.
  void Begin(const std::vector<Feed>& feeds, Place place);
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
  bool is_new_ = true;
};

}  // namespace sparsefluid
