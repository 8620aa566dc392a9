// Reverse-mode differentiation, as more ops in the same program.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "paddle/framework/program/program.h"

namespace sparsefluid {

struct BackwardOptions {
  // The variables to return gradients for; by default, the parameters.
  std::optional<std::vector<std::string>> parameters;
  // Treated as constants, like variables marked `stop_gradient`.
  std::set<std::string> constants;
};

// Appends the ops that compute GradName(v) for every float variable v that `loss` depends on and
// that is not a constant. Returns the parameters that got a gradient. On error, no change.
std::vector<std::string> AppendBackward(Program& program, const std::string& loss,
                                        const BackwardOptions& options = {});

}  // namespace sparsefluid
