// Finds NaNs and infinities, to name them in an error. On CUDA it copies the values to the host.
#pragma once

#include <cfloat>
#include <optional>

#include "paddle/framework/schema/op_frame.h"

namespace sparsefluid {

struct BadNumber {
  double value;
  Dims position;

  std::string text() const;  // As Python prints it.
};
// The first number that is not finite, or whose magnitude is above `limit`.
std::optional<BadNumber> FirstBadNumber(Tensor values, double limit = DBL_MAX);

// The checks of FLAGS_sparsefluid_check_nan_inf. Each throws at the first such number.

// Skips any input that may be a table, since an op reads only a few of its rows.
void RequireFiniteInputs(const OpFrame& frame);
// Call it after the kernel returns, and before its outputs reach their variables.
void RequireFiniteOutputs(const OpFrame& frame);

}  // namespace sparsefluid
