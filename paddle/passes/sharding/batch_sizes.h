// The variables that hold the size of a batch, or integers computed from it. Each has two values in
// a job: the rank's own, which sizes the rank's tensors, and that of the whole batch, which is what
// one process would compute with. The second costs a collective, so each is made only when read.
#pragma once

#include <map>
#include <set>
#include <string>

#include "paddle/framework/schema/batch_rule.h"
#include "paddle/passes/sharding/rank_program.h"

namespace sparsefluid {

class BatchSizes {
 public:
  explicit BatchSizes(RankProgram& program) : program_(program) {}

  // Whether the op measures a batch, or reads such a size.
  bool Concern(const OpDesc& op) const;
  // Takes an op that computes a size, and then returns true. Its output counts as replicated.
  bool Take(const OpDesc& op, const BatchRule& rule);
  // Adds the ops for the sizes that any other op reads. Returns whether it reads the rank's own.
  bool Supply(OpDesc& op, const BatchRule& rule);
  // Adds the ops for the whole batch's value, if the variable is a size.
  void SupplyWhole(const std::string& name);

  // Call it for each op on the batch, so that no size is taken from the wrong axis.
  void FollowAxes(const OpDesc& op, const BatchRule& rule);

 private:
  struct Size {
    OpDesc op;
    int64_t batch_entry;  // The only entry that differs between ranks, or -1 if any may.
    bool has_own = false, has_whole = false;
  };

  // Adds the ops for the rank's own value, and returns its variable.
  std::string Own(const std::string& name);

  RankProgram& program_;
  std::map<std::string, Size> sizes_;
  std::set<std::string> transposed_;
};

}  // namespace sparsefluid
