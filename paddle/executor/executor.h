// Runs programs on one place.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "paddle/framework/program/program.h"
#include "paddle/framework/runtime/step.h"
#include "paddle/framework/scope.h"

namespace sparsefluid {

class Plan;

struct Feed {
  std::string name;
  Variable value;  // Read where it is if it is on the executor's place, and never written.
};

// Whether the caller accepts a fetch that has a LoD. If not, the run fails before it changes any
// weight. Such a caller wants plain arrays, so a GPU's small fetches come back on the host.
enum class FetchedLoD { kAllowed, kRefused };

// One Executor serves one thread at a time.
class Executor {
 public:
  explicit Executor(Place place);
  ~Executor();

  // Runs the ops that the fetches or a persistable variable need. Persistable variables live in
  // `scope`; the others last for the run. What is returned belongs to the caller, on the
  // executor's place. A run that fails on its input, as one does whose rate or gradients are not
  // finite, changes no weight or optimizer state. Threads may share a scope: see scope_lock.h.
  std::vector<Variable> Run(const Program& program, const Scope& scope,
                            const std::vector<Feed>& feeds = {},
                            const std::vector<std::string>& fetches = {});

  // The two halves of Run. Only the first reads the program, and it does so only when the program,
  // the scope's variables or the names are new. The plan lasts until the next Prepare.
  Plan& Prepare(const Program& program, const Scope& scope, const std::vector<Feed>& feeds,
                const std::vector<std::string>& fetches);
  std::vector<Variable> Run(Plan& plan, const std::vector<Feed>& feeds, FetchedLoD lods);

 private:
  Step step_;
  std::list<Plan> plans_;  // The latest used first.
};

}  // namespace sparsefluid
