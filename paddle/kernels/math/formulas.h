// Elementwise formulas, written once for every device. To add one, define it and list it in
// UnaryFormula or BinaryFormula; the traversals follow from that. A unary formula may have a method
// `Gradient`, which takes its input or its output, and the gradient of its output.
#pragma once

#include <cmath>
#include <variant>

#include "paddle/base/host_device.h"
#include "paddle/kernels/math/basic_formulas.h"
#include "paddle/kernels/math/exponential.h"
#include "paddle/kernels/math/loss/loss_formulas.h"
#include "paddle/kernels/math/numbers/activations.h"
#include "paddle/kernels/math/numbers/arithmetic.h"

namespace sparsefluid::kernels {

struct FiniteOrZero {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return std::isfinite(x) ? x : 0;
  }
};

// Gives 1 for the chosen kinds of number that are not finite, and otherwise 0.
struct MarkNotFinite {
  bool nan, infinite;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return std::isnan(x) ? T(nan) : T(infinite && std::isinf(x));
  }
};

using UnaryFormula =
    std::variant<Affine, DiffersFrom, FiniteOrZero, MarkNotFinite, Abs, Sign, Floor, Ceil, Round,
                 Clip, Square, Sqrt, Rsqrt, Reciprocal, Power, SmallPower, Exp, Log, Log1p, Sin,
                 Cos, Asin, Acos, Atan, Erf, Relu, LeakyRelu, Elu, Gelu, TanhGelu, Sigmoid,
                 LogSigmoid, HardSigmoid, Swish, HardSwish, Mish, Softplus, Softsign, Tanh,
                 ScaledTanh, TanhShrink, Shrink>;

template <class Formula>
concept HasGradient = requires(Formula formula, float x) {
  formula.Gradient(x, x);
};

// The activations that a matrix product can apply to its result.
using FusedActivation = std::variant<Relu, Sigmoid>;

// For a divisor that counts something, and so may be zero along with the dividend.
struct DivideByAtLeastOne {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return x / (y < 1 ? 1 : y);
  }
};

// Quicker than Maximum, but it may drop a NaN.
struct Larger {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return x < y ? y : x;
  }
};

struct RaiseSlope {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T base, T exponent) const {
    const T slope = exponent * PowerOf(base, exponent - 1);
    return exponent == 0 ? 0 : slope;
  }
};

struct ParametricRelu {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T alpha) const {
    return x > 0 ? x : alpha * x;
  }
};

struct FillWhere {
  double value;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T mask) const {
    return mask != 0 ? T(value) : x;
  }
};

// Broadcasts x alone.
struct First {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T /*y*/) const {
    return x;
  }
};

struct SquaredDifference {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return (x - y) * (x - y);
  }
};

struct ExpOfDifference {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return Exponential(x - y);
  }
};

// In the form that cannot overflow.
struct LogisticLoss {
  double ignored_label;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T logit, T label) const {
    if (label == T(ignored_label)) return 0;
    return Relu{}(logit)-logit * label + LogOnePlusExp(-std::abs(logit));
  }
};

struct LogisticLossSlope {
  double ignored_label;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T logit, T label) const {
    return label == T(ignored_label) ? 0 : Sigmoid{}(logit)-label;
  }
};

// A probability of zero costs a large finite amount, as in Fluid.
inline constexpr double kCostOfImpossible = 1e20;

struct LogLoss {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T probability, T weight) const {
    return weight * (probability == 0 ? T(kCostOfImpossible) : -Logarithm(probability));
  }
};

// Kept finite, so that a softmax which has underflowed passes back zero rather than NaN.
struct LogLossSlope {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T probability, T weight) const {
    return -weight / Larger{}(probability, T(1e-30));
  }
};

using BinaryFormula =
    std::variant<Add, Subtract, Multiply, Remainder, Raise, RaiseSlope, Maximum, Minimum,
                 Comparison, ParametricRelu, DivideByAtLeastOne, First, SquaredDifference,
                 ExpOfDifference, LogisticLoss, LogisticLossSlope, LogLoss, LogLossSlope, Divide,
                 DivideOrZero, FillWhere, BinaryLogLoss, BinaryLogLossSlope, HuberLoss, HuberSlope,
                 Divergence, DivergenceSlope>;

using Reduction = std::variant<Add, Multiply, Larger, Maximum, Minimum>;

// The formulas that numbers of type T have.
template <class T>
struct Formulas {
  using Unary = UnaryFormula;
  using Binary = BinaryFormula;
  using Fold = Reduction;
};

template <>
struct Formulas<int64_t> {
  using Unary = std::variant<Affine, Abs, DiffersFrom>;
  using Binary = std::variant<Add, Subtract, Multiply, Divide, Remainder, Raise, Maximum, Minimum,
                              Comparison, First>;
  using Fold = std::variant<Add, Multiply, Maximum, Minimum>;
};

}  // namespace sparsefluid::kernels
