// Runs a program that changes nothing, on the CPU, at a small cost for each op.
//
// The first run with some number of samples records a tape: the calls of kernels that Replayable
// ops make, on memory that stays where it is. Later runs play the tape, and so infer no shape. The
// other ops, such as lookups, custom ops and those on ragged tensors, run as usual in between.
// Their results are copied to where the recorded calls expect them.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "paddle/framework/operator.h"
#include "paddle/passes/schedule.h"

namespace sparsefluid {

// For one thread at a time. It takes no lock of the scope, so nothing may change that.
class ReplayedPlan {
 public:
  // The program must have been pruned to the boundary. The scope must outlive the plan.
  ReplayedPlan(const Program& program, const Boundary& boundary, const Scope& scope);
  ReplayedPlan(const ReplayedPlan&) = delete;
  ReplayedPlan& operator=(const ReplayedPlan&) = delete;

  // Takes the feeds and returns the fetches, both in the boundary's order. The fetches are valid
  // until the next run, and only while the feeds are. A steady run allocates nothing.
  Span<const LoDTensor> Run(Span<const LoDTensor> feeds);

  int64_t bytes() const { return recorded_memory_.capacity() + run_memory_.capacity(); }

 private:
  struct Stage {
    Stage(const OpDesc& desc, BoundOp::Resolver resolve) : op(desc, resolve, /*lasting=*/false) {}

    BoundOp op;
    std::vector<Variable*> inputs, outputs;
    bool has_steady_shapes =
        true;  // Until a run shows that the number of samples does not fix them.
  };
  // Where a variable's value is while a tape plays.
  enum class Kept { kInVariable, kOnTape, kInBoth };
  using KeptValues = std::map<const Variable*, Kept>;

  void TakeFeeds(Span<const LoDTensor> feeds);
  // Returns false if a shape differs from the recorded one.
  bool Play(const Tape& tape);
  // Also runs the program.
  Tape Record();
  bool CanReplay(const Stage& stage) const;
  // Each returns the step of a tape that makes the variable's value available there.
  std::function<void()> CopyToTape(Variable* variable, Stage* reader);
  static std::function<void()> RestoreFromTape(Variable* variable);

  std::map<std::string, Variable> locals_;
  std::vector<VarDesc> declared_feeds_;
  std::vector<Variable*> feeds_, fetches_;
  std::vector<LoDTensor> results_;
  std::deque<Stage> stages_;
  Step step_{CPUPlace()};

  Arena recorded_memory_;  // All tapes share it.
  Arena run_memory_;
  std::map<int64_t, Tape> tapes_;              // By the number of samples.
  const kernels::Backend* backend_ = nullptr;  // Whose kernels they call.
  bool has_met_other_shape_ = false;
};

}  // namespace sparsefluid
