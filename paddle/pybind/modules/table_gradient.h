// What a module's table remembers between its lookups, backward passes and steps. It is here and
// not in Python so that a call on hundreds of tables runs no Python for each.
//
// The GIL is its lock. Calls that merge let go of it, and work on a copy of the list of parts.
#pragma once

#include <map>
#include <string>

#include "paddle/framework/variable.h"
#include "paddle/modules/gradient.h"
#include "paddle/pybind/bindings.h"

namespace sparsefluid::pybind {

class TableGradient {
 public:
  // The variable is in no scope, and holds the table.
  explicit TableGradient(std::shared_ptr<Variable> table)
      : shared_(std::make_shared<Shared>(Shared{std::move(table)})) {}

  std::shared_ptr<Store> table() const { return shared_->table->store(); }
  const modules::AccumulatedGradient& accumulated() const { return shared_->accumulated; }
  // With whatever the user has done to `shown`.
  modules::TableParts Parts();

  // Gives each gradient its part, unless that is null. Returns the positions of the tables that
  // have never had one before.
  static std::vector<int64_t> Add(Span<TableGradient* const> gradients,
                                  const std::vector<modules::Part>& parts, int64_t backward_pass);
  // Sets `shown`, unless there is no gradient. A caller that reads one gradient usually goes on to
  // the next, so this merges all that came from one call.
  void Show();
  void Zero();
  void Clear();

  // Whether the gradient has been zeroed, or may have been through `shown`.
  bool MayBeZeroed() const;
  // Whether the lookups since the last step may have to be taken back.
  bool MayHaveFailed() const {
    return has_failed_step || (awaits_step && (!shown.is_none() || diverged_on_some_rank));
  }

  // These four are cleared with the gradient.
  nb::object shown = nb::none();  // The merged rows, as the tensor that the user reads and edits.
  nb::object outdated = nb::none();  // Such a tensor and its version, from before the latest pass.
  bool has_partial_norm = false;     // Whether the user has taken that of a shard alone.
  bool diverged_on_some_rank = false;  // Whether a GradScaler found so, of a shard.

  bool has_failed_step = false;  // Whether the last step raised, and was not retried or taken back.
  bool awaits_step = false;      // Whether a backward pass has come since the last step and lookup.
  bool is_as_loaded = false;     // Whether the table was loaded whole, and has not trained since.
  int64_t latest_pass = -1;      // The last backward pass that gave it a gradient.
  std::map<std::string, int64_t> updates;  // How many each kind of optimizer has made.

 private:
  struct Shared {
    std::shared_ptr<Variable> table;
    modules::AccumulatedGradient accumulated = {};
  };
  using Siblings = std::vector<std::weak_ptr<Shared>>;

  static void MergeAll(const std::vector<std::shared_ptr<Shared>>& gradients);

  std::shared_ptr<Shared> shared_;
  std::shared_ptr<const Siblings> siblings_;
};

// Takes a Python list of them.
std::vector<TableGradient*> GradientsIn(const nb::list& gradients);

void BindTableGradients(nb::module_& m);

}  // namespace sparsefluid::pybind
