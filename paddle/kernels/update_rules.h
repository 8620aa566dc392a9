// Each optimizer's formula, written once for dense parameters, sparse gradients and growing
// tables, on every device.
//
// A rule points to scalars in the kernel's memory. Its Read() loads them and returns the step
// that updates one weight, and that weight's kStates numbers of state, from its gradient.
#pragma once

#include <cmath>
#include <variant>

#include "paddle/base/halves.h"
#include "paddle/base/random.h"
#include "paddle/kernels/fault.h"

namespace sparsefluid::kernels {

// Not an optimizer: adds the rows in, for `sum` and for dense gradients.
template <class T>
struct Accumulate {
  static constexpr int kStates = 0;

  SPARSEFLUID_HOST_DEVICE Accumulate Read() const { return {}; }
  SPARSEFLUID_HOST_DEVICE void operator()(T& total, T* /*state*/, T addend) const {
    total += addend;
  }
};

template <class T>
struct Sgd {
  static constexpr int kStates = 0;
  const T* rate;

  struct Step {
    T rate;
    SPARSEFLUID_HOST_DEVICE void operator()(T& weight, T* /*state*/, T grad) const {
      weight -= rate * grad;
    }
  };
  SPARSEFLUID_HOST_DEVICE Step Read() const { return {*rate}; }
};

template <class T>
struct Adagrad {
  static constexpr int kStates = 1;
  const T* rate;
  T epsilon;

  struct Step {
    T rate, epsilon;
    SPARSEFLUID_HOST_DEVICE void operator()(T& weight, T* state, T grad) const {
      state[0] += grad * grad;
      weight -= rate * grad / (std::sqrt(state[0]) + epsilon);
    }
  };
  SPARSEFLUID_HOST_DEVICE Step Read() const { return {*rate, epsilon}; }
};

template <class T>
struct Adam {
  static constexpr int kStates = 2;
  const T *rate, *beta1_power, *beta2_power;
  T beta1, beta2, epsilon;

  struct Step {
    T corrected_rate, beta1, beta2, epsilon;
    SPARSEFLUID_HOST_DEVICE void operator()(T& weight, T* state, T grad) const {
      state[0] = beta1 * state[0] + (1 - beta1) * grad;
      state[1] = beta2 * state[1] + (1 - beta2) * grad * grad;
      weight -= corrected_rate * state[0] / (std::sqrt(state[1]) + epsilon);
    }
  };
  SPARSEFLUID_HOST_DEVICE Step Read() const {
    return {*rate * std::sqrt(1 - *beta2_power) / (1 - *beta1_power), beta1, beta2, epsilon};
  }
};

template <class T>
using UpdateRule = std::variant<Accumulate<T>, Sgd<T>, Adagrad<T>, Adam<T>>;

inline constexpr int kMaxStates = 2;

// A table's weights, if it stores 16 bits of each.
struct HalfWeights {
  uint16_t* data = nullptr;
  Half format = Half::kNone;
  const int64_t* key_by_slot = nullptr;
  int64_t seed = 0;  // Of this step's rounding.

  SPARSEFLUID_HOST_DEVICE RandomStream NoiseFor(int64_t slot) const {
    return {seed, key_by_slot[slot]};
  }
};

// What an update changes: weights and their state, all [rows, width].
template <class T>
struct UpdateTarget {
  T* weights = nullptr;
  T* states[kMaxStates] = {};
  int64_t rows = 0;
  int64_t width = 0;
  const FaultSlot* gate = nullptr;  // Once it has tripped, the update does nothing.
  HalfWeights halves = {};          // In place of `weights`, for MergeKernels::UpdateRows.

  template <class Rule, class Step>
  SPARSEFLUID_HOST_DEVICE void Apply(const Step& step, int64_t index, T grad) const {
    ApplyTo<Rule>(weights[index], step, index, grad);
  }

  template <class Rule, class Step>
  SPARSEFLUID_HOST_DEVICE void ApplyToHalf(const Step& step, int64_t index, T grad,
                                           uint64_t noise) const {
    T weight = FromHalf(halves.data[index], halves.format);
    ApplyTo<Rule>(weight, step, index, grad);
    halves.data[index] = ToHalf(static_cast<float>(weight), halves.format, noise >> 48);
  }

  template <class Rule, class Step>
  SPARSEFLUID_HOST_DEVICE void ApplyTo(T& weight, const Step& step, int64_t index, T grad) const {
    T state[kMaxStates] = {};
    for (int s = 0; s != Rule::kStates; ++s) state[s] = states[s][index];
    step(weight, state, grad);
    for (int s = 0; s != Rule::kStates; ++s) states[s][index] = state[s];
  }
};

}  // namespace sparsefluid::kernels
