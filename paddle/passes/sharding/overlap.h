// Lets a rank compute while its transfers are in flight.
#pragma once

#include "paddle/framework/program/program.h"

namespace sparsefluid {

// Takes the large sums out of each `exchange`, in buckets that can start during the backward pass.
// A bucket's layout can change how a sum rounds, so this comes before fusion, and moves no op.
void SplitLargeSums(Program& program);

// Starts each of those buckets once its terms are ready, and has the ops that do not need a pull's
// rows run while they travel. Collectives keep their order.
Program OverlapTransfers(Program program);

}  // namespace sparsefluid
