// Finds NaNs and infinities, to name them in an error. On CUDA it copies the values to the host.
#pragma once

#include <cfloat>
#include <cmath>
#include <limits>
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

// Below this, no product of two numbers overflows, nor any sum of such products that fits in
// memory.
template <class T>
T SafeMagnitude() {
  return std::ldexp(T{1}, std::numeric_limits<T>::max_exponent / 3 - 2);
}

// Throws unless the rate, which is one number, is finite. Returns the largest gradient that an
// update at that rate takes without overflow. An optimizer with state may square its gradient.
double LargestGradientFor(const Tensor& rate, std::string_view name_of_rate, bool has_state);

// Each throws unless all the numbers of that parameter's gradient are finite and within ±`limit`.
void RequireFiniteGradient(const Tensor& gradient, const std::string& parameter, double limit);
void RequireFiniteGradient(const SelectedRows& merged, const std::string& parameter, double limit);

// The checks of FLAGS_sparsefluid_check_nan_inf. Each throws at the first such number.

// Skips any input that may be a table, since an op reads only a few of its rows.
void RequireFiniteInputs(const OpFrame& frame);
// Call it after the kernel returns, and before its outputs reach their variables.
void RequireFiniteOutputs(const OpFrame& frame);

}  // namespace sparsefluid
