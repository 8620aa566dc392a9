// The locks that let threads share a scope. A thread takes them in this order, and may skip any:
//
//   1. The ForkBarrier, shared, so that a fork copies no lock that is held.
//   2. ScopeLocks::changes, for as long as it trains, saves, loads or sets a variable.
//   3. Table::turn() of each table that it may change, in order of address, so that slots stay put.
//   4. Job::TakeTurn(), for a run in a scope that ranks divide.
//   5. ScopeLocks::values: shared to read variables without `changes`, exclusive to write them.
//   6. Table::mutex(), for one kernel or one call on a handle.
//
// So steps in one scope take turns, and a step excludes readers only from its first update to its
// end. A run that serves sees every dense weight as one step left it, and whole rows.
//
// A load in a divided scope takes 4 after 5. That is safe since all runs there hold 2. Python must
// not wait for any of these while it has the GIL, which their holder may need.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "paddle/framework/variable.h"
#include "paddle/platform/fair_lock.h"
#include "paddle/platform/fork_barrier.h"

namespace sparsefluid {

// One set serves a root scope and all below it. Only ScopeHold takes them.
struct ScopeLocks {
  struct Lock {
    FairLock mutex;
    std::atomic<std::thread::id> owner;  // While it is held exclusively.
  };

  Lock changes;
  Lock values;
};

enum class Purpose {
  kServing,   // Reads variables. Goes on while others save, and while they compute gradients.
  kTraining,  // Reads variables, and writes them after BeginWriting.
  kSaving,    // Reads variables, which nobody changes meanwhile.
  kLoading,   // Reads and writes variables, alone.
};

// To be destroyed by the thread that made it. A thread may nest one inside a hold of its own,
// unless that is for serving or has the turn of the same table.
class ScopeHold {
 public:
  // Also takes the turn of each table among `variables`, which a hold for serving cannot do.
  ScopeHold(std::shared_ptr<ScopeLocks> locks, Purpose purpose,
            const std::vector<Variable*>& variables = {});
  // Never waits. The result is false if it would have had to.
  ScopeHold(std::try_to_lock_t, std::shared_ptr<ScopeLocks> locks, Purpose purpose);
  explicit operator bool() const { return is_held_; }

  // Waits for the readers to leave, and keeps them out from now on.
  void BeginWriting();
  // Tells those tables that a step has succeeded.
  void FinishStep() const;

 private:
  struct Release {
    void operator()(ScopeLocks::Lock* lock) const;
  };
  using Exclusive = std::unique_ptr<ScopeLocks::Lock, Release>;

  bool Take(Purpose purpose, const std::vector<Variable*>& variables, bool may_wait);
  static bool Take(ScopeLocks::Lock& lock, Exclusive& held, bool may_wait);

  std::shared_ptr<ScopeLocks> locks_;
  std::vector<std::shared_ptr<Table>> tables_;
  std::shared_lock<ForkBarrier> no_fork_;
  Exclusive changing_;
  std::vector<std::unique_lock<std::mutex>> turns_;
  std::shared_lock<FairLock> reading_;
  Exclusive writing_;
  bool is_held_;
};

// A copy of a variable, in a scope or not, as no step is halfway through changing it. It shares the
// variable's memory, which a later update leaves alone, or its table.
Variable Snapshot(const Variable& variable);

}  // namespace sparsefluid
