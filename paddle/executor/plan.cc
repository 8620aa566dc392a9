#include "paddle/executor/plan.h"

#include <glog/logging.h>

#include <algorithm>
#include <set>

#include "paddle/distributed/process_group.h"
#include "paddle/distributed/shards.h"
#include "paddle/executor/feed.h"
#include "paddle/framework/runtime/elementwise_chain.h"
#include "paddle/framework/runtime/later_updates.h"
#include "paddle/framework/schema/op_registry.h"
#include "paddle/passes/finite_checks.h"
#include "paddle/passes/fusion/fuse.h"
#include "paddle/passes/integer_feeds.h"
#include "paddle/passes/schedule.h"
#include "paddle/passes/sharding/overlap.h"
#include "paddle/passes/sharding/shard.h"
#include "paddle/platform/flags.h"
#include "paddle/platform/gpu.h"
#include "paddle/platform/profiler.h"
#include "paddle/table/table.h"

namespace sparsefluid {
namespace {

// A gradient may still ask for the shape, or for a SelectedRows' ids.
void ReleaseValues(Variable& variable) {
  if (LoDTensor* dense = variable.tensor()) dense->ReleaseMemory();
  if (SelectedRows* sparse = variable.selected_rows()) sparse->value.ReleaseMemory();
}

// A table that was loaded may have another policy than the program gave it.
std::optional<Sharding> ShardingFor(const Program& program, const Scope& scope) {
  if (program.sharding()) scope.Divide(*program.sharding());
  std::optional<Sharding> sharding = scope.sharding();
  if (!sharding) return sharding;
  for (auto& [name, shard_spec] : *sharding) {
    const std::shared_ptr<Variable> variable = scope.FindVar(name);
    if (!variable || !variable->store()) continue;
    shard_spec.tallies_uses = variable->store()->spec().policy.needs_use_counts();
  }
  return sharding;
}

bool Downloads(const Step& step, FetchedLoD lods) {
  return !step.place().is_cpu() && lods == FetchedLoD::kRefused;
}

}  // namespace

Plan::Plan(const Program& whole, const Scope& scope, const std::vector<Feed>& feeds,
           const std::vector<std::string>& fetches)
    : program_revision_(whole.revision()),
      fused_(flags::fuse()),
      precision_(whole.matmul_precision()),
      locks_(scope.locks()) {
  Boundary boundary{{}, fetches};
  for (const Feed& feed : feeds) boundary.feeds.push_back(feed.name);
  const std::optional<Sharding> sharding = ShardingFor(whole, scope);
  group_ = GroupOf(scope);
  const ProcessGroup::Guard in_group(group_.get());
  const Program pruned = Prune(whole, boundary);
  Program program = DeferUpdates(sharding ? ShardProgram(pruned, *sharding, fetches) : pruned);
  program = WidenIntegerFeeds(std::move(program), boundary);
  if (fused_) program = Fuse(program, boundary);
  if (sharding) program = OverlapTransfers(std::move(program));
  VLOG(1) << "prepared a plan:\n" << ToString(program);

  std::set<std::string> available;
  for (const Feed& feed : feeds) {
    feeds_.push_back(Bind(program.Var(feed.name), scope));
    available.insert(feed.name);
  }
  std::vector<std::string> missing;
  const auto read = [&](const std::string& name) {
    Binding binding = Bind(program.Var(name), scope);
    if (!available.insert(name).second) return binding;
    if (binding.declared.persistable) {
      initialized_elsewhere_.push_back(binding);
    } else {
      missing.push_back(Str("\"", name, "\""));
    }
    return binding;
  };
  const auto resolve = [&](const Argument& argument, bool is_output) {
    if (is_output) available.insert(argument.name);
    const Binding binding = read(argument.name);
    if (!is_output && binding.declared.persistable) read_by_ops_.insert(binding.variable);
    return binding.variable;
  };

  for (const OpDesc& op : program.ops())
    stages_.emplace_back(op, resolve, WritesState(program, op));
  for (const std::string& name : fetches) fetches_.push_back(read(name));
  if (!missing.empty()) {
    Fail("missing feed: this run needs ", Join(missing), ", which no op in it computes");
  }

  std::set<std::string> kept(fetches.begin(), fetches.end());
  const FiniteChecks checks = PlaceFiniteChecks(program, boundary);
  for (const auto& [op, before] : checks.gradients) {
    stages_[before].finite_before.push_back(&gradient_checks_.emplace_back(op, resolve, false));
    kept.insert(NamesIn(op.inputs).front());
  }
  for (const auto& [op, before] : checks.ops)
    stages_[before].finite_before.push_back(&stages_[op].op);

  FindChanged(program.ops());
  FindLifetimes(program.ops(), std::move(kept));
  if (sharding) {
    distributed_.emplace(pruned, boundary, scope, *sharding, persistables_, changed_);
  } else if (group_) {
    distributed_.emplace(changed_);
  }
  FindFinalUpdates(program);
  if (fused_) FindUpdatesThatMayWait(program.ops());
  if (fused_) FindChains();
  scope_revision_ = scope.revision();
}

bool Plan::IsFor(const Program& program, const Scope& scope, const std::vector<Feed>& feeds,
                 const std::vector<std::string>& fetches) const {
  return flags::fuse() == fused_ && program.revision() == program_revision_ &&
         scope.revision() == scope_revision_ &&
         std::equal(feeds.begin(), feeds.end(), feeds_.begin(), feeds_.end(),
                    [](auto& feed, auto& bound) { return feed.name == bound.declared.name; }) &&
         std::equal(fetches.begin(), fetches.end(), fetches_.begin(), fetches_.end(),
                    [](auto& name, auto& bound) { return name == bound.declared.name; });
}

std::vector<Variable> Plan::Run(const std::vector<Feed>& feeds, Step& step, FetchedLoD lods) {
  const ProcessGroup::Guard in_group(group_.get());
  if (distributed_) distributed_->KeepOwnShards();
  std::optional<ScopeLock> lock;
  if (changed_.empty() && !distributed_) lock.emplace(locks_, Purpose::kServing);
  // Even a run that serves needs a step's locks, if it must first move or convert a variable.
  const bool serves = lock && OnlyUpdatesWrite(step.place());
  if (!serves) lock.emplace(locks_, Purpose::kTraining, changed_);
  const auto collectives =
      group_ ? group_->LockCollectives() : std::unique_lock<std::recursive_mutex>();
  if (!serves && !OnlyUpdatesWrite(step.place())) lock->BeginWriting();
  RequireInitialized();
  struct Cleanup {
    Plan* plan;
    ~Cleanup() { plan->ClearLocals(); }
  } cleanup{this};

  // A run replaces the variables that are fed, and makes a table of a plain SelectedRows.
  std::vector<std::pair<Variable*, Variable>> replaced;
  for (const auto& [declared, variable] : feeds_) {
    if (declared.persistable) replaced.emplace_back(variable, *variable);
  }
  for (Variable* variable : tables_) {
    if (variable->selected_rows() != nullptr) replaced.emplace_back(variable, *variable);
  }
  std::vector<LoDTensor> before;
  for (const Variable* variable : written_early_) before.push_back(*variable->tensor());
  try {
    TakeFeeds(feeds, step.place());
    if (distributed_) distributed_->Begin(feeds, step.place());
    RunStages(step, *lock, lods);
  } catch (...) {
    // Queued kernels may still be reading the feeds, which the caller is about to drop.
    if (!step.place().is_cpu()) ReleaseOn(step.place(), [] { gpu::Wait(); });
    for (size_t i = 0; i < before.size(); ++i) {
      LoDTensor& value = *written_early_[i]->tensor();
      if (value.raw() != before[i].raw()) value = before[i];  // Otherwise a server may be reading.
    }
    for (auto& [variable, value] : replaced) *variable = std::move(value);
    throw;
  }
  lock->FinishStep();
  if (distributed_) distributed_->FinishStep();

  std::vector<Variable> results;
  results.reserve(fetches_.size());
  for (size_t i = 0; i < fetches_.size(); ++i) {
    const Tensor on_host = Downloads(step, lods) ? download_.Take(i) : Tensor();
    results.push_back(on_host.defined() ? Variable(LoDTensor(on_host)) : HandOver(fetches_[i]));
  }
  return results;
}

// Whether the scope's variables can be read as they are, until the first op that writes one.
bool Plan::OnlyUpdatesWrite(Place place) const {
  using std::ranges::all_of;
  using std::ranges::none_of;
  return !distributed_ && none_of(feeds_, [](auto& feed) { return feed.declared.persistable; }) &&
         none_of(declared_persistables_, [](auto& bound) { return bound.variable->empty(); }) &&
         none_of(tables_,
                 [](Variable* variable) { return variable->selected_rows() != nullptr; }) &&
         all_of(read_by_ops_, [&](Variable* variable) { return variable->IsOn(place); });
}

void Plan::RequireInitialized() const {
  for (const auto& [declared, variable] : declared_persistables_) {
    Require(variable->empty() || variable->kind() == declared.kind, "\"", declared.name, "\" is a ",
            declared.kind, " in the program, but a ", variable->kind(), " in the scope");
    variable->Declare(declared.kind);
  }
  for (const auto& [declared, variable] : initialized_elsewhere_) {
    Require(variable->has_value(), "\"", declared.name,
            "\" has no value in this scope: run the startup program first");
  }
}

void Plan::RunStages(Step& step, ScopeLock& lock, FetchedLoD lods) {
  step.Begin(precision_);
  ElementwiseChain chain(step);
  for (size_t i = 0; i < first_update_; ++i) {
    Stage& stage = stages_[i];
    RequireFiniteUpdates(stage.finite_before, step);
    if (stage.writes_state) lock.BeginWriting();
    if (stage.chains) step.set_chain(&chain);
    const auto finish = [&] {
      for (Variable* variable : stage.last_to_read) ReleaseValues(*variable);
      if (stage.ends_chain) step.EndChain();
    };
    stage.op.Run(step, finish);
  }
  if (lods == FetchedLoD::kRefused) RefuseFetchedLoD(step);
  for (const size_t stage : checked_first_) stages_[stage].op.Check(step);

  // It may run twice, so it releases no input.
  const auto update = [&] {
    LaterUpdates later;
    for (size_t i = first_update_; i < stages_.size(); ++i) {
      if (i > first_update_) RequireFiniteUpdates(stages_[i].finite_before, step);
      lock.BeginWriting();
      stages_[i].op.Run(step, stages_[i].may_finish_last ? &later : nullptr);
    }
    later.Apply(step.place());
    if (lods == FetchedLoD::kRefused) RefuseFetchedLoD(step);
    if (Downloads(step, lods)) QueueDownload();
    step.Finish();
  };
  static const std::vector<BoundOp*> none;
  const auto& finite = first_update_ < stages_.size() ? stages_[first_update_].finite_before : none;
  if (!distributed_) return ApplyIfFinite(finite, step, update);
  ApplyIfFinite(finite, step, [&] { step.ThrowIfFaulted(); });
  DistributedStep::AgreeToUpdate();
  update();
}

void Plan::RefuseFetchedLoD(Step& step) const {
  for (const auto& [declared, variable] : fetches_) {
    const LoDTensor* dense = variable->tensor();
    if (dense == nullptr || !dense->defined() || dense->lod().depth() == 0) continue;
    step.ThrowIfFaulted();
    Fail("\"", declared.name,
         "\" has a LoD, which a plain array would lose; run with return_numpy=False");
  }
}

Plan::Binding Plan::Bind(const VarDesc& declared, const Scope& scope) {
  if (!declared.persistable) {
    Variable& local = locals_[declared.name];
    local.Declare(declared.kind);
    return {declared, &local};
  }
  Variable*& variable = persistables_[declared.name];
  if (variable == nullptr) {
    variable = scope.PersistentVar(declared.name).get();
    declared_persistables_.push_back({declared, variable});
  }
  return {declared, variable};
}

void Plan::FindChanged(const std::vector<OpDesc>& ops) {
  std::set<std::string> names;
  for (const Binding& feed : feeds_) names.insert(feed.declared.name);
  for (const OpDesc& op : ops) {
    for (const std::string& name : OpRegistry::Global().Get(op.type).Writes(op)) names.insert(name);
  }
  for (const auto& [name, variable] : persistables_) {
    if (names.contains(name)) changed_.push_back(variable);
  }
  for (const Stage& stage : stages_) {
    for (Variable* variable : stage.op.InputsThat(&InputRules::on_host))
      read_on_host_.insert(variable);
    for (Variable* variable : stage.op.ChangedInputs()) {
      if (read_by_ops_.contains(variable)) tables_.push_back(variable);
    }
  }
}

void Plan::FindLifetimes(const std::vector<OpDesc>& ops, std::set<std::string> needed_later) {
  for (auto i = std::ssize(ops) - 1; i >= 0; --i) {
    SlotMap read = ops[i].inputs;
    for (const InputSchema& input : OpRegistry::Global().Get(ops[i].type).inputs) {
      if (input.rules.shape_only) read.erase(input.name);
    }
    for (const auto& names : {NamesIn(read), NamesIn(ops[i].outputs)}) {
      for (const std::string& name : names) {
        if (needed_later.insert(name).second && locals_.contains(name)) {
          stages_[i].last_to_read.push_back(&locals_[name]);
        }
      }
    }
  }
}

void Plan::FindFinalUpdates(const Program& program) {
  const std::vector<OpDesc>& ops = program.ops();
  first_update_ = ops.size();
  while (first_update_ > 0 && WritesState(program, ops[first_update_ - 1])) --first_update_;
  for (size_t i = 0; i < first_update_; ++i) {
    if (OpRegistry::Global().Get(ops[i].type).family == OpFamily::kOptimizer) continue;
    for (const std::string& name : NamesIn(ops[i].outputs)) {
      const VarDesc& var = program.Var(name);
      if (var.persistable && var.kind == VarKind::kLoDTensor)
        written_early_.push_back(persistables_.at(name));
    }
  }
  // The first update checks its own inputs before it writes, which suffices outside a job. An
  // update that needs another's result cannot be checked in advance.
  std::set<std::string> written;
  for (size_t i = first_update_; i < ops.size(); ++i) {
    const std::vector<std::string> inputs = NamesIn(ops[i].inputs);
    const bool is_ready = std::none_of(inputs.begin(), inputs.end(),
                                       [&](auto& name) { return written.contains(name); });
    if ((i > first_update_ || distributed_) && is_ready) checked_first_.push_back(i);
    for (const std::string& name : NamesIn(ops[i].outputs)) written.insert(name);
  }
}

// No update is put off past a late check of gradients. If that failed, it would drop updates which
// an unfused run has already made.
void Plan::FindUpdatesThatMayWait(const std::vector<OpDesc>& ops) {
  std::set<std::string> read_later;
  std::set<std::string> written_later;
  for (size_t i = ops.size(); i-- > first_update_;) {
    const OpSchema& schema = OpRegistry::Global().Get(ops[i].type);
    const std::vector<std::string> reads = NamesIn(ops[i].inputs);
    const std::vector<std::string> writes = schema.Writes(ops[i]);
    const auto is_written = [&](const std::string& name) { return written_later.contains(name); };
    const auto is_used = [&](const std::string& name) {
      return is_written(name) || read_later.contains(name);
    };
    const OpDesc& unfused = ops[i].parts.empty() ? ops[i] : ops[i].parts[0];
    stages_[i].may_finish_last =
        OpRegistry::Global().Get(unfused.type).family == OpFamily::kOptimizer &&
        std::ranges::none_of(reads, is_written) && std::ranges::none_of(writes, is_used);
    if (i > first_update_ && !stages_[i].finite_before.empty()) return;
    read_later.insert(reads.begin(), reads.end());
    written_later.insert(writes.begin(), writes.end());
  }
}

// A chain ends before anything that reads values by itself: another op, or a check of gradients.
void Plan::FindChains() {
  bool next_joins = false;
  for (size_t i = first_update_; i-- > 0;) {
    Stage& stage = stages_[i];
    stage.chains =
        stage.op.schema().chainable && !stage.writes_state && !stage.op.HasRunTimeSizes();
    stage.ends_chain = stage.chains && !next_joins;
    next_joins = stage.chains && stage.finite_before.empty();
  }
}

void Plan::TakeFeeds(const std::vector<Feed>& feeds, Place place) {
  std::vector<Variable> values;
  values.reserve(feeds.size());
  std::vector<Variable*> moving;
  for (size_t i = 0; i < feeds.size(); ++i) {
    Variable& value = values.emplace_back(CheckedFeed(feeds_[i].declared, feeds[i].value));
    if (!read_on_host_.contains(feeds_[i].variable)) moving.push_back(&value);
  }
  if (!place.is_cpu()) upload_.Send(moving, place);
  for (Variable* value : moving) value->MoveTo(place);
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (feeds_[i].declared.persistable) {
      Require(values[i].tensor() != nullptr, "the table \"", feeds[i].name, "\" cannot be fed");
      values[i].tensor()->MakeExclusive();
    }
    *feeds_[i].variable = std::move(values[i]);
  }
}

void Plan::QueueDownload() {
  std::vector<const Variable*> fetched;
  fetched.reserve(fetches_.size());
  for (const Binding& fetch : fetches_) fetched.push_back(fetch.variable);
  download_.Queue(fetched);
}

// The caller may write to what it fetches, so memory that a feed or the scope also uses is copied.
Variable Plan::HandOver(const Binding& fetch) {
  if (fetch.variable->store()) return fetch.variable->ReadSelectedRows();
  Variable result = *fetch.variable;
  result.ForEachTensor([&](Tensor& tensor) {
    bool is_shared = tensor.borrowed();
    const auto compare = [&](const Tensor& other) { is_shared |= tensor.SharesMemoryWith(other); };
    for (const auto& [name, variable] : persistables_) variable->ForEachTensor(compare);
    if (is_shared) tensor = tensor.CopyTo(tensor.place());
  });
  return result;
}

void Plan::ClearLocals() {
  for (auto& [name, variable] : locals_) {
    variable.ForEachTensor([](Tensor& tensor) { tensor.ReleaseMemory(); });
  }
}

}  // namespace sparsefluid
