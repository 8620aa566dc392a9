// Passes for programs that are saved to make predictions, and for those that others saved.
#pragma once

#include "paddle/passes/schedule.h"

namespace sparsefluid {

// The test ops that lead from the feeds to the fetches, and only their variables, in the form that
// Fluid expects. Throws if they need anything else that is not persistable.
Program ForInference(const Program& program, const Boundary& boundary);

// Why a program from a file cannot run: its unknown ops, or else the first op that refuses its
// attributes or its inputs' shapes. Empty if nothing is wrong.
std::string ProblemsOf(const Program& program);

}  // namespace sparsefluid
