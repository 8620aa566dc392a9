#include "paddle/framework/scope_lock.h"

#include <algorithm>

#include "paddle/table/table.h"

namespace sparsefluid {

namespace {

bool IsOwn(const ScopeLocks::Lock& lock) { return lock.owner == std::this_thread::get_id(); }

template <class Mutex>
bool Share(Mutex& mutex, std::shared_lock<Mutex>& held, bool may_wait) {
  held = may_wait ? std::shared_lock(mutex) : std::shared_lock(mutex, std::try_to_lock);
  return held.owns_lock();
}

}  // namespace

ScopeHold::ScopeHold(std::shared_ptr<ScopeLocks> locks, Purpose purpose,
                     const std::vector<Variable*>& variables)
    : locks_(std::move(locks)), is_held_(Take(purpose, variables, /*may_wait=*/true)) {}

ScopeHold::ScopeHold(std::try_to_lock_t, std::shared_ptr<ScopeLocks> locks, Purpose purpose)
    : locks_(std::move(locks)), is_held_(Take(purpose, {}, /*may_wait=*/false)) {}

bool ScopeHold::Take(Purpose purpose, const std::vector<Variable*>& variables, bool may_wait) {
  if (!Share(ForkBarrier::Get(), no_fork_, may_wait)) return false;
  if (purpose == Purpose::kServing) {
    return IsOwn(locks_->changes) || Share(locks_->values.mutex, reading_, may_wait);
  }
  if (!Take(locks_->changes, changing_, may_wait)) return false;

  for (const Variable* variable : variables) {
    if (std::shared_ptr<Table> table = variable->table()) tables_.push_back(std::move(table));
  }
  std::sort(tables_.begin(), tables_.end());
  tables_.erase(std::unique(tables_.begin(), tables_.end()), tables_.end());
  for (const std::shared_ptr<Table>& table : tables_) turns_.emplace_back(table->turn());

  return purpose != Purpose::kLoading || Take(locks_->values, writing_, may_wait);
}

bool ScopeHold::Take(ScopeLocks::Lock& lock, Exclusive& held, bool may_wait) {
  if (IsOwn(lock)) return true;
  if (may_wait) {
    lock.mutex.lock();
  } else if (!lock.mutex.try_lock()) {
    return false;
  }
  lock.owner = std::this_thread::get_id();
  held.reset(&lock);
  return true;
}

void ScopeHold::Release::operator()(ScopeLocks::Lock* lock) const {
  lock->owner = std::thread::id();
  lock->mutex.unlock();
}

void ScopeHold::BeginWriting() { Take(locks_->values, writing_, /*may_wait=*/true); }

void ScopeHold::FinishStep() const {
  for (const std::shared_ptr<Table>& table : tables_) {
    const std::unique_lock lock(table->mutex());
    table->FinishStep();
  }
}

Variable Snapshot(const Variable& variable) {
  if (!variable.scope_locks()) return variable;
  const ScopeHold hold(variable.scope_locks(), Purpose::kServing);
  return variable;
}

}  // namespace sparsefluid
