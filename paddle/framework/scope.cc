#include "paddle/framework/scope.h"

#include <atomic>
#include <map>
#include <mutex>

#include "paddle/base/stamp.h"

namespace sparsefluid {

struct Scope::State {
  const uint64_t created = NewStamp();
  std::atomic<uint64_t> changed = created;
  std::shared_ptr<State> parent;
  std::shared_ptr<ScopeMutexes> locks = std::make_shared<ScopeMutexes>();

  std::mutex mutex;
  std::map<std::string, std::shared_ptr<Variable>> variables;
  std::vector<std::weak_ptr<State>> kids;
  std::optional<Sharding> sharding;
  std::shared_ptr<ProcessGroup> process_group;
  std::set<int64_t> synchronized_runs;
};

Scope::Scope() : state_(std::make_shared<State>()) {}

std::shared_ptr<Variable> Scope::Var(const std::string& name) const {
  const std::lock_guard lock(state_->mutex);
  std::shared_ptr<Variable>& variable = state_->variables[name];
  if (!variable) {
    variable = Variable::InScope(state_->locks);
    state_->changed = NewStamp();
  }
  return variable;
}

std::shared_ptr<Variable> Scope::FindVar(const std::string& name) const {
  for (State* state = state_.get(); state != nullptr; state = state->parent.get()) {
    const std::lock_guard lock(state->mutex);
    if (const auto found = state->variables.find(name); found != state->variables.end()) {
      return found->second;
    }
  }
  return nullptr;
}

std::shared_ptr<Variable> Scope::PersistentVar(const std::string& name) const {
  if (std::shared_ptr<Variable> found = FindVar(name)) return found;
  return state_->parent ? Scope(state_->parent).PersistentVar(name) : Var(name);
}

std::vector<std::string> Scope::LocalNames() const {
  const std::lock_guard lock(state_->mutex);
  std::vector<std::string> names;
  for (const auto& [name, variable] : state_->variables) names.push_back(name);
  return names;
}

Scope Scope::NewScope() const {
  Scope kid;
  kid.state_->parent = state_;
  kid.state_->locks = state_->locks;
  const std::lock_guard lock(state_->mutex);
  std::erase_if(state_->kids, [](const auto& other) { return other.expired(); });
  state_->kids.push_back(kid.state_);
  return kid;
}

void Scope::DropKids() const {
  const std::lock_guard lock(state_->mutex);
  for (const std::weak_ptr<State>& link : std::exchange(state_->kids, {})) {
    const std::shared_ptr<State> kid = link.lock();
    if (!kid) continue;
    Scope(kid).DropKids();
    const std::lock_guard kid_lock(kid->mutex);
    kid->variables.clear();
    kid->changed = NewStamp();
  }
}

const std::shared_ptr<ScopeMutexes>& Scope::locks() const { return state_->locks; }

std::optional<Sharding> Scope::sharding() const {
  if (state_->parent) return Scope(state_->parent).sharding();
  const std::lock_guard lock(state_->mutex);
  return state_->sharding;
}

void Scope::Divide(const Sharding& more) const {
  if (state_->parent) return Scope(state_->parent).Divide(more);
  const std::lock_guard lock(state_->mutex);
  Sharding all = more;
  if (state_->sharding) all.insert(state_->sharding->begin(), state_->sharding->end());
  if (state_->sharding == all) return;
  state_->sharding = std::move(all);
  state_->changed = NewStamp();
}

std::shared_ptr<ProcessGroup> Scope::process_group() const {
  if (state_->parent) return Scope(state_->parent).process_group();
  const std::lock_guard lock(state_->mutex);
  return state_->process_group;
}

void Scope::SetProcessGroup(std::shared_ptr<ProcessGroup> group) const {
  if (state_->parent) return Scope(state_->parent).SetProcessGroup(std::move(group));
  const std::lock_guard lock(state_->mutex);
  state_->process_group.swap(group);
  state_->changed = NewStamp();
}

std::set<int64_t>& Scope::synchronized_runs() const {
  return state_->parent ? Scope(state_->parent).synchronized_runs() : state_->synchronized_runs;
}

Scope::Revision Scope::revision() const {
  uint64_t changed = 0;
  for (State* state = state_.get(); state != nullptr; state = state->parent.get()) {
    changed = std::max(changed, state->changed.load());
  }
  return {state_->created, changed};
}

}  // namespace sparsefluid
