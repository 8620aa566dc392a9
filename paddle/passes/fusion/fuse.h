// Replaces groups of ops by single ones that give the same bits and the same errors, but write less
// to memory. A variable that is fetched, kept or read by any other op is still computed.
#pragma once

#include "paddle/passes/schedule.h"

namespace sparsefluid {

class Dataflow;

// For a program that is already pruned and ordered for this boundary.
Program Fuse(Program program, const Boundary& boundary);

// All lookups in one table, with the pooling that follows each, become one op.
void FuseLookups(Dataflow& flow);
// Those lookups' gradients, their `sum`, weight decay and the optimizer become one
// `fused_<optimizer>`.
void FuseUpdates(Dataflow& flow);
// The gradients of poolings become part of the `sum_by_key` that follows them in a job.
void FusePushes(Dataflow& flow);
// The fused lookups in different tables become one op, as far as their inputs are ready together.
void JoinLookups(Dataflow& flow);
// A `mul`, its bias and its activation become one `fused_mul`.
void FuseProducts(Dataflow& flow);
// `x + (y - x) * share`, with one share for each row, becomes one `fused_lerp`.
void FuseInterpolations(Dataflow& flow);

}  // namespace sparsefluid
