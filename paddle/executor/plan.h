// A program made ready for one scope and one choice of feeds and fetches: pruned, sharded,
// ordered, fused, and with every name resolved.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "paddle/executor/distributed_step.h"
#include "paddle/executor/executor.h"
#include "paddle/executor/feed_upload.h"
#include "paddle/executor/fetch_download.h"
#include "paddle/framework/operator.h"

namespace sparsefluid {

class Plan {
 public:
  // Takes no lock, and so leaves the scope's values to Run.
  Plan(const Program& whole, const Scope& scope, const std::vector<Feed>& feeds,
       const std::vector<std::string>& fetches);

  // A plan points into its scope without keeping it alive, so call this before every run.
  bool IsFor(const Program& program, const Scope& scope, const std::vector<Feed>& feeds,
             const std::vector<std::string>& fetches) const;

  std::vector<Variable> Run(const std::vector<Feed>& feeds, Step& step, FetchedLoD lods);

 private:
  struct Binding {
    VarDesc declared;
    Variable* variable;
  };

  struct Stage {
    Stage(const OpDesc& desc, BoundOp::Resolver resolve, bool lasting)
        : op(desc, resolve, lasting), writes_state(lasting) {}

    BoundOp op;
    bool writes_state;
    bool may_finish_last = false;  // No later stage minds if its update is put off to the end.
    bool chains = false;           // Its elementwise calls may wait for those of the next stages.
    bool ends_chain = false;
    std::vector<Variable*> last_to_read;  // Their memory goes back for the next op to use.
    std::vector<BoundOp*> finite_before;  // Whose rates and gradients to check first.
  };

  Binding Bind(const VarDesc& declared, const Scope& scope);
  void FindChanged(const std::vector<OpDesc>& ops);
  void FindLifetimes(const std::vector<OpDesc>& ops, std::set<std::string> needed_later);
  void FindFinalUpdates(const Program& program);
  void FindUpdatesThatMayWait(const std::vector<OpDesc>& ops);
  void FindChains();
  bool OnlyUpdatesWrite(Place place) const;
  void RequireInitialized() const;
  void RunStages(Step& step, ScopeLock& lock, FetchedLoD lods);
  void RefuseFetchedLoD(Step& step) const;
  void TakeFeeds(const std::vector<Feed>& feeds, Place place);
  void QueueDownload();
  Variable HandOver(const Binding& fetch);
  void ClearLocals();

  uint64_t program_revision_;
  bool fused_;
  Precision precision_;
  Scope::Revision scope_revision_;
  std::shared_ptr<ScopeMutexes> locks_;

  std::map<std::string, Variable> locals_;
  std::map<std::string, Variable*> persistables_;
  std::vector<Variable*> changed_;        // Those that a run feeds, writes or changes.
  std::vector<Variable*> written_early_;  // Persistable, and written before the final updates.
  std::vector<Variable*> tables_;  // Those that an op needs to be tables, if they are SelectedRows.
  std::set<Variable*> read_by_ops_;
  std::vector<Binding> declared_persistables_;
  std::vector<Binding> feeds_;
  std::set<Variable*> read_on_host_;
  FeedUpload upload_;
  std::vector<Binding> fetches_;
  FetchDownload download_;
  std::vector<Binding> initialized_elsewhere_;  // Persistable, and read before any op writes them.
  std::deque<Stage> stages_;
  std::deque<BoundOp> gradient_checks_;
  size_t first_update_ = 0;              // From here on, every stage writes a persistable variable.
  std::vector<size_t> checked_first_;    // Of those, the ones to check before any runs.
  std::shared_ptr<ProcessGroup> group_;  // This and the next are set in a scope that has one.
  std::optional<DistributedStep> distributed_;
};

}  // namespace sparsefluid
