#include "paddle/framework/scope_hold.h"

#include <algorithm>

#include "paddle/framework/table/table.h"

namespace sparsefluid {

ScopeHold::ScopeHold(std::shared_ptr<ScopeLocks> locks, Purpose purpose,
                     const std::vector<Variable*>& variables)
    : locks_(std::move(locks)) {
  if (purpose != Purpose::kLoading) running_ = std::shared_lock(locks_->content);
  if (purpose == Purpose::kLoading) excluding_ = std::unique_lock(locks_->content);
  if (purpose == Purpose::kTraining) training_ = std::shared_lock(locks_->changes);
  if (purpose == Purpose::kSaving) excluding_ = std::unique_lock(locks_->changes);

  for (const Variable* variable : variables) {
    if (std::shared_ptr<Table> table = variable->table()) tables_.push_back(std::move(table));
  }
  // In one order on every thread, so that none waits for another that waits for it.
  std::sort(tables_.begin(), tables_.end());
  tables_.erase(std::unique(tables_.begin(), tables_.end()), tables_.end());
  for (const std::shared_ptr<Table>& table : tables_) turns_.emplace_back(table->turn());
}

void ScopeHold::FinishStep() const {
  for (const std::shared_ptr<Table>& table : tables_) {
    const std::unique_lock lock(table->mutex());
    table->FinishStep();
  }
}

}  // namespace sparsefluid
