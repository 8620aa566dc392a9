// Decides where a run checks that its rates and gradients are finite.
#pragma once

#include <vector>

#include "paddle/passes/schedule.h"

namespace sparsefluid {

// Each is due before the op at position `before`: the first update at which its inputs are ready.
struct FiniteChecks {
  struct OfOp {
    size_t op;
    size_t before;
  };
  // Clipping can hide an infinity from the optimizer, and accumulation can delay it. So a
  // parameter's own gradient gets an op that stands for it, unless an optimizer reads it as it is.
  struct OfGradient {
    OpDesc op;
    size_t before;
  };

  std::vector<OfOp> ops;  // Those whose schemas have `finite` inputs.
  std::vector<OfGradient> gradients;
};

// Requires a program whose ops are in their final order.
FiniteChecks PlaceFiniteChecks(const Program& program, const Boundary& boundary);

}  // namespace sparsefluid
