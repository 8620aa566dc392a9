// Passes that choose and order the ops of one run. They never change a result.
#pragma once

#include <string>
#include <vector>

#include "paddle/framework/program.h"

namespace sparsefluid {

// The ops that the fetches need, and those that write a persistable variable. Throws, naming them
// all, if any op is unknown.
std::vector<OpDesc> Prune(const Program& program, const std::vector<std::string>& feeds,
                          const std::vector<std::string>& fetches);

// Moves each in-place update after the ops that do not depend on it, so that an op which rejects
// its input does so before any weight has changed.
std::vector<OpDesc> DeferUpdates(std::vector<OpDesc> ops);

}  // namespace sparsefluid
