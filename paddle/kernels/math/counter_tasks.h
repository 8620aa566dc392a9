// Tasks that count, and that advance a step's counters and running statistics.
#pragma once

#include <limits>
#include <type_traits>

#include "paddle/kernels/math/fault.h"

namespace sparsefluid::kernels {

// Fills one row with start, start + step, and so on.
template <class T>
struct CountInSteps {
  static constexpr bool kIsFlat = true;

  T start, step;
  T* out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t /*row*/, int64_t begin, int64_t end) const {
    // An integer's product may wrap around, though its sum does not.
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    const Wide first = start, stride = step;
    for (int64_t j = begin; j < end; ++j) out[j] = static_cast<T>(first + Wide(j) * stride);
  }
};

// Like any update, it does nothing once `gate` holds a fault. An integer never wraps around.
template <class T>
struct CountUp {
  T* counters;
  T step;
  const FaultCell* gate;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    using Limits = std::numeric_limits<T>;
    const T count = counters[i];
    const bool overflows = Limits::is_integer &&
                           (step > 0 ? count > Limits::max() - step : count < Limits::min() - step);
    if (!gate->tripped() && !overflows) counters[i] = count + step;
  }
};

// Does nothing once `gate` holds a fault, or if the batch had no rows.
template <class T>
struct MoveAverage {
  T* average;
  const T* latest;
  const T* row_count;
  T momentum;
  const FaultCell* gate;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    if (gate->tripped() || *row_count == 0) return;
    average[i] = momentum * average[i] + (1 - momentum) * latest[i];
  }
};

// A running power, such as Adam's bias correction. It too does nothing once `gate` holds a fault.
template <class T>
struct AdvancePower {
  T* power;
  T base;
  const FaultCell* gate;

  SPARSEFLUID_HOST_DEVICE void operator()() const {
    if (!gate->tripped()) *power *= base;
  }
};

}  // namespace sparsefluid::kernels
