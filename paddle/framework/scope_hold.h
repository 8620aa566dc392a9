// Keeps the threads that use one scope out of each other's way, so that a checkpoint sees one
// instant and no run sees half of a load.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "paddle/framework/variable.h"
#include "paddle/platform/fair_lock.h"

namespace sparsefluid {

// One set serves a root scope and all below it.
struct ScopeLocks {
  FairLock content;  // Exclusive to load.
  FairLock changes;  // Shared to train, and exclusive to save.
};

// Serving goes on during training and saving. Training waits for saving, and all wait for loading.
enum class Purpose { kServing, kTraining, kSaving, kLoading };

// To be destroyed by the thread that made it.
class ScopeHold {
 public:
  // Also takes the turn of each table among `variables`.
  ScopeHold(std::shared_ptr<ScopeLocks> locks, Purpose purpose,
            const std::vector<Variable*>& variables);

  // Tells those tables that a step has succeeded.
  void FinishStep() const;

 private:
  std::shared_ptr<ScopeLocks> locks_;
  std::vector<std::shared_ptr<Table>> tables_;
  std::shared_lock<FairLock> running_, training_;
  std::unique_lock<FairLock> excluding_;
  std::vector<std::unique_lock<std::mutex>> turns_;
};

}  // namespace sparsefluid
