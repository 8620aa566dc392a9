// A variable of int64 may be fed as int32, which a lookup takes as it is.
#pragma once

#include "paddle/passes/schedule.h"

namespace sparsefluid {

// Casts each such feed to int64 for the ops that lead to arithmetic, which might overflow in int32,
// or to an op that joins it with computed values or stores it.
Program WidenIntegerFeeds(Program program, const Boundary& boundary);

}  // namespace sparsefluid
