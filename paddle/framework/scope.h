// Variables by name. A scope also sees the variables of the scopes above it.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "paddle/framework/scope_lock.h"
#include "paddle/framework/sharding.h"
#include "paddle/framework/variable.h"

namespace sparsefluid {

class ProcessGroup;

// A handle: copies name the same scope. Threads may find and add variables at the same time.
class Scope {
 public:
  Scope();

  // This scope's own variable of that name, created empty if need be.
  std::shared_ptr<Variable> Var(const std::string& name) const;
  // The nearest variable of that name, or null.
  std::shared_ptr<Variable> FindVar(const std::string& name) const;
  // Where a persistable variable lives: the nearest of that name, or else a new one in the root.
  std::shared_ptr<Variable> PersistentVar(const std::string& name) const;
  std::vector<std::string> LocalNames() const;

  Scope NewScope() const;
  // Empties every scope below this one.
  void DropKids() const;
  const std::shared_ptr<ScopeMutexes>& locks() const;

  // Set once the root scope is one rank's part of a job's. Every run in it is then a collective.
  std::optional<Sharding> sharding() const;
  // Marks more variables as sharded.
  void Divide(const Sharding& more) const;
  // The ranks that the root scope is shared with, unless they are the default ones. Even if nothing
  // is marked as sharded, its steps then update on all of them or on none.
  std::shared_ptr<ProcessGroup> process_group() const;
  void SetProcessGroup(std::shared_ptr<ProcessGroup> group) const;
  // Digests of the sharded runs for which rank 0's variables have been copied to the others.
  // Requires a ScopeLock for training.
  std::set<int64_t>& synchronized_runs() const;

  // While this stays equal, every name means the same live Variable. No two scopes share a value.
  using Revision = std::pair<uint64_t, uint64_t>;
  Revision revision() const;

 private:
  struct State;
  explicit Scope(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace sparsefluid
