// Each optimizer's formula, written once for dense parameters, sparse gradients and growing
// tables, on every device.
//
// A rule points to scalars in the kernel's memory. Its Read() loads them and returns the step
// that updates one weight, and that weight's kStates numbers of state, from its gradient.
#pragma once

#include <cfloat>
#include <cmath>
#include <variant>

#include "paddle/base/halves.h"
#include "paddle/base/random.h"
#include "paddle/base/views.h"
#include "paddle/kernels/math/basic_formulas.h"
#include "paddle/kernels/math/fault.h"

namespace sparsefluid::kernels {

template <class T>
SPARSEFLUID_HOST_DEVICE T FiniteOr(T x, T otherwise) {
  return std::fabs(x) <= T(std::is_same_v<T, float> ? FLT_MAX : DBL_MAX) ? x : otherwise;
}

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
struct Momentum {
  static constexpr int kStates = 1;
  const T* rate;
  T mu;
  bool nesterov;

  struct Step {
    T rate, mu;
    bool nesterov;
    SPARSEFLUID_HOST_DEVICE void operator()(T& weight, T* state, T grad) const {
      state[0] = mu * state[0] + grad;
      weight -= rate * (nesterov ? grad + mu * state[0] : state[0]);
    }
  };
  SPARSEFLUID_HOST_DEVICE Step Read() const { return {*rate, mu, nesterov}; }
};

// The formula divides by the rate, so a step at a rate of zero does nothing.
template <class T>
struct Ftrl {
  static constexpr int kStates = 2;
  const T* rate;
  T l1, l2, power;

  struct Step {
    T rate, l1, l2, power;
    SPARSEFLUID_HOST_DEVICE T Raised(T x) const {
      return power == T(0.5) ? std::sqrt(x) : std::pow(x, power);
    }
    SPARSEFLUID_HOST_DEVICE void operator()(T& weight, T* state, T grad) const {
      if (rate == 0) return;
      const T before = Raised(state[0]);
      state[0] += grad * grad;
      const T after = Raised(state[0]);
      state[1] += grad - weight * (after - before) / rate;
      weight = DivideOrZero{}(Clip{-l1, l1}(state[1]) - state[1], after / rate + 2 * l2);
    }
  };
  SPARSEFLUID_HOST_DEVICE Step Read() const { return {*rate, l1, l2, power}; }
};

// Its state is one number for each row, which ForRow turns into the step for that row's weights.
template <class T>
struct RowwiseAdagrad {
  static constexpr int kStates = 0;
  const T* rate;
  T epsilon;

  struct Step {
    T rate, epsilon;
    SPARSEFLUID_HOST_DEVICE typename Sgd<T>::Step ForRow(T& moment, Span<const T> grad) const {
      constexpr int kLanes = 8;  // Independent sums, which vectorize.
      T squares[kLanes] = {};
      int64_t j = 0;
      for (; j + kLanes <= grad.size; j += kLanes) {
        for (int lane = 0; lane < kLanes; ++lane) squares[lane] += Square{}(grad[j + lane]);
      }
      for (; j < grad.size; ++j) squares[0] += Square{}(grad[j]);
      for (int lane = 1; lane < kLanes; ++lane) squares[0] += squares[lane];
      const T sum = moment + squares[0] / static_cast<T>(grad.size);
      moment = FiniteOr(sum, moment);
      return {rate / (std::sqrt(sum) + epsilon)};
    }
  };
  SPARSEFLUID_HOST_DEVICE Step Read() const { return {*rate, epsilon}; }
};

template <class Rule>
concept RowwiseRule = requires {
  &Rule::Step::ForRow;
};

template <class T>
using UpdateRule = std::variant<Accumulate<T>, Sgd<T>, Adagrad<T>, Adam<T>, Momentum<T>, Ftrl<T>,
                                RowwiseAdagrad<T>>;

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

// A multiple of each weight, or of its sign, that joins its gradient.
template <class T>
struct Decay {
  double coefficient = 0;
  bool by_sign = false;
  const T* weights = nullptr;  // Unless the target has halves.
  // If it is set, the decay is decoupled: it shrinks the weight at this rate, before the update.
  const T* rate = nullptr;

  SPARSEFLUID_HOST_DEVICE bool joins_gradient() const {
    return coefficient != 0 && rate == nullptr;
  }
  SPARSEFLUID_HOST_DEVICE T KeptShare() const { return rate ? 1 - *rate * T(coefficient) : 1; }
};

// What an update changes: weights and their state, all [rows, width] but for a RowwiseRule's state.
template <class T>
struct UpdateTarget {
  T* weights = nullptr;
  T* states[kMaxStates] = {};
  int64_t rows = 0;
  int64_t width = 0;
  const FaultCell* gate = nullptr;  // If it holds a fault, the update is skipped.
  HalfWeights halves = {};          // In place of `weights`, for MergeKernels::UpdateRows.
  Decay<T> decay = {};              // Only MergeKernels::UpdateRows applies it.

  template <class Rule, class Step>
  SPARSEFLUID_HOST_DEVICE void Apply(const Step& step, int64_t index, T grad) const {
    ApplyTo<Rule>(weights[index], 1, step, index, grad);
  }

  // Whether Apply is all that an update needs.
  bool is_plain() const { return halves.data == nullptr && decay.coefficient == 0; }

  SPARSEFLUID_HOST_DEVICE T WithDecay(int64_t index, T grad) const {
    if (!decay.joins_gradient()) return grad;
    const T weight =
        halves.data ? FromHalf(halves.data[index], halves.format) : decay.weights[index];
    return grad + T(decay.coefficient) * (decay.by_sign ? Sign{}(weight) : weight);
  }

  // Updates `grad.size` columns of a row, from `first` on.
  template <class Rule, class Step>
  SPARSEFLUID_HOST_DEVICE void ApplyToColumns(const Step& step, int64_t row, int64_t first,
                                              Span<const T> grad) const {
    const int64_t start = row * width + first;
    if (halves.data == nullptr) {
      const T kept = decay.KeptShare();
      SPARSEFLUID_INDEPENDENT_ITERATIONS
      for (int64_t j = 0; j < grad.size; ++j) {
        ApplyTo<Rule>(weights[start + j], kept, step, start + j, grad[j]);
      }
    } else if constexpr (std::is_same_v<T, float>) {
      halves.format == Half::kFloat16
          ? ApplyToHalves<Rule, Half::kFloat16>(step, row, first, grad)
          : ApplyToHalves<Rule, Half::kBFloat16>(step, row, first, grad);
    }
  }

  template <class Rule, Half Format, class Step>
  SPARSEFLUID_HOST_DEVICE void ApplyToHalves(const Step& step, int64_t row, int64_t first,
                                             Span<const T> grad) const {
    const int64_t start = row * width + first;
    const RandomStream noise = halves.NoiseFor(row);
    const T kept = decay.KeptShare();
    SPARSEFLUID_INDEPENDENT_ITERATIONS
    for (int64_t j = 0; j < grad.size; ++j) {
      const uint16_t old = halves.data[start + j];
      const T weight = Updated<Rule>(kept * FromHalf(old, Format), step, start + j, grad[j]);
      const uint16_t rounded = ToHalf(weight, Format, noise.Bits(first + j) >> 48);
      halves.data[start + j] = SaturatedOr(rounded, old, Format);
    }
  }

  template <class Rule, class Step>
  SPARSEFLUID_HOST_DEVICE void ApplyToRow(const Step& step, int64_t row, const T* grad) const {
    if constexpr (RowwiseRule<Rule>) {
      ApplyToColumns<Rule>(step.ForRow(states[0][row], {grad, width}), row, 0, {grad, width});
    } else {
      ApplyToColumns<Rule>(step, row, 0, {grad, width});
    }
  }

  // Where an optimizer's formula overflows, or divides zero by zero, that weight or state stays as
  // it was: one infinity would spoil every later score.
  template <class Rule, class Step>
  SPARSEFLUID_HOST_DEVICE void ApplyTo(T& weight, T kept_share, const Step& step, int64_t index,
                                       T grad) const {
    const T old = weight, updated = Updated<Rule>(old * kept_share, step, index, grad);
    weight = std::is_same_v<Rule, Accumulate<T>> ? updated : FiniteOr(updated, old);
  }

  // Updates the state, and returns the new weight, which may not be finite.
  template <class Rule, class Step>
  SPARSEFLUID_HOST_DEVICE T Updated(T weight, const Step& step, int64_t index, T grad) const {
    T old_state[kMaxStates] = {}, state[kMaxStates] = {};
    for (int s = 0; s != Rule::kStates; ++s) old_state[s] = state[s] = states[s][index];
    step(weight, state, grad);
    for (int s = 0; s != Rule::kStates; ++s) states[s][index] = FiniteOr(state[s], old_state[s]);
    return weight;
  }
};

}  // namespace sparsefluid::kernels
