// The checks of FLAGS_sparsefluid_check_nan_inf. Each throws at the first NaN or infinity, naming
// its variable and position. On CUDA they copy the values to the host.
#pragma once

#include "paddle/framework/op_frame.h"

namespace sparsefluid {

// Leaves out tables and what may be one, of which an op reads only a few rows.
void RequireFiniteInputs(const OpFrame& frame);
// Of a kernel that has returned, before its outputs reach their variables.
void RequireFiniteOutputs(const OpFrame& frame);

}  // namespace sparsefluid
