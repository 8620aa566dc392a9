#include "paddle/framework/scope_lock.h"

#include "paddle/table/table.h"

namespace sparsefluid {

namespace {

bool IsOwn(const ScopeMutexes::Lock& lock) { return lock.owner == std::this_thread::get_id(); }

template <class Mutex>
bool Share(Mutex& mutex, std::shared_lock<Mutex>& held, bool may_wait) {
  held = may_wait ? std::shared_lock(mutex) : std::shared_lock(mutex, std::try_to_lock);
  return held.owns_lock();
}

}  // namespace

ScopeLock::ScopeLock(std::shared_ptr<ScopeMutexes> locks, Purpose purpose,
                     const std::vector<Variable*>& variables)
    : locks_(std::move(locks)), is_held_(Take(purpose, variables, /*may_wait=*/true)) {}

ScopeLock::ScopeLock(std::try_to_lock_t, std::shared_ptr<ScopeMutexes> locks, Purpose purpose)
    : locks_(std::move(locks)), is_held_(Take(purpose, {}, /*may_wait=*/false)) {}

ScopeLock::~ScopeLock() = default;

bool ScopeLock::Take(Purpose purpose, const std::vector<Variable*>& variables, bool may_wait) {
  if (!Share(ForkBarrier::Get(), no_fork_, may_wait)) return false;
  if (purpose == Purpose::kServing) {
    return IsOwn(locks_->changes) || Share(locks_->values.mutex, reading_, may_wait);
  }
  if (!Take(locks_->changes, changing_, may_wait)) return false;

  std::vector<std::shared_ptr<Table>> tables;
  for (const Variable* variable : variables) {
    if (std::shared_ptr<Table> table = variable->table()) tables.push_back(std::move(table));
  }
  if (!tables.empty()) tables_ = std::make_unique<StepLock>(std::move(tables));

  return purpose != Purpose::kLoading || Take(locks_->values, writing_, may_wait);
}

bool ScopeLock::Take(ScopeMutexes::Lock& lock, Exclusive& held, bool may_wait) {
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

void ScopeLock::Release::operator()(ScopeMutexes::Lock* lock) const {
  lock->owner = std::thread::id();
  lock->mutex.unlock();
}

void ScopeLock::BeginWriting() { Take(locks_->values, writing_, /*may_wait=*/true); }

void ScopeLock::FinishStep() const {
  if (tables_) tables_->FinishStep();
}

Variable Snapshot(const Variable& variable) {
  if (!variable.scope_mutexes()) return variable;
  const ScopeLock lock(variable.scope_mutexes(), Purpose::kServing);
  return variable;
}

}  // namespace sparsefluid
