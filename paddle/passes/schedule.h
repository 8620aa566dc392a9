// Passes that choose and order the ops of one run. They never change a result.
#pragma once

#include <string>
#include <vector>

#include "paddle/framework/program/program.h"

namespace sparsefluid {

// Where one run meets its caller.
struct Boundary {
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
};

// Keeps the ops that the fetches need, and those that write a persistable variable. Throws, naming
// them all, if any op is unknown.
Program Prune(Program program, const Boundary& boundary);

// Whether one of the op's outputs is persistable.
bool WritesState(const Program& program, const OpDesc& op);

// Moves each such op after the ops that do not depend on it, so that an op which rejects its input
// does so before any weight has changed.
Program DeferUpdates(Program program);

}  // namespace sparsefluid
