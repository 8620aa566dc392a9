// Elementwise formulas, written once for every device. To add one, define it and list it in
// UnaryFormula or BinaryFormula; the traversals follow from that.
#pragma once

#include <cmath>
#include <variant>

#include "paddle/base/host_device.h"
#include "paddle/kernels/math/basic_formulas.h"
#include "paddle/kernels/math/exponential.h"
#include "paddle/kernels/math/loss/loss_formulas.h"

namespace sparsefluid::kernels {

struct Affine {
  double scale = 1;
  double bias = 0;
  bool bias_after_scale = true;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return bias_after_scale ? T(scale) * x + T(bias) : T(scale) * (x + T(bias));
  }
};

struct Relu {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x < 0 ? 0 : x;  // Comparing this way propagates a NaN.
  }
};

struct Sigmoid {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return 1 / (1 + Exponential(-x));
  }
};

struct DiffersFrom {
  double value;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x != T(value) ? 1 : 0;
  }
};

struct Tanh {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return HyperbolicTangent(x);
  }
};

struct Exp {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return Exponential(x);
  }
};

struct Log {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return std::log(x);
  }
};

struct Sqrt {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return std::sqrt(x);
  }
};

struct Power {
  double exponent;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return std::pow(x, T(exponent));
  }
};

struct Cos {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return std::cos(x);
  }
};

struct Floor {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return std::floor(x);
  }
};

struct FiniteOrZero {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return std::isfinite(x) ? x : 0;
  }
};

using UnaryFormula = std::variant<Affine, Relu, Sigmoid, DiffersFrom, Clip, Tanh, Exp, Log, Sqrt,
                                  Square, Power, Cos, Floor, Sign, FiniteOrZero>;

struct Add {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return x + y;
  }
};

struct Subtract {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return x - y;
  }
};

struct Multiply {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return x * y;
  }
};

struct Divide {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return x / y;
  }
};

// For a divisor that counts something, and so may be zero along with the dividend.
struct DivideByAtLeastOne {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return x / (y < 1 ? 1 : y);
  }
};

// A NaN ranks above every number, so that it propagates.
template <class T>
SPARSEFLUID_HOST_DEVICE bool RanksAbove(T x, T y) {
  return x > y || (std::isnan(x) && !std::isnan(y));
}

struct Larger {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return x < y ? y : x;
  }
};

// Unlike Larger, it propagates a NaN from either side.
struct Maximum {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return RanksAbove(y, x) ? y : x;
  }
};

struct Equals {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return x == y ? 1 : 0;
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

struct ReluGrad {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T out, T grad) const {
    return out > 0 ? grad : 0;
  }
};

struct SigmoidGrad {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T out, T grad) const {
    return grad * out * (1 - out);
  }
};

struct TanhGrad {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T out, T grad) const {
    return grad * (1 - out * out);
  }
};

struct LogGrad {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T grad) const {
    return grad / x;
  }
};

struct SqrtGrad {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T out, T grad) const {
    return grad / (2 * out);
  }
};

struct SquareGrad {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T grad) const {
    return 2 * x * grad;
  }
};

struct PowerGrad {
  double exponent;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T grad) const {
    return exponent == 0 ? 0 : T(exponent) * std::pow(x, T(exponent - 1)) * grad;
  }
};

struct CosGrad {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T grad) const {
    return -std::sin(x) * grad;
  }
};

struct ClipGrad {
  Clip clip;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T grad) const {
    return T(clip.low) < x && x < T(clip.high) ? grad : 0;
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

// A class of no weight costs nothing, even if it is impossible.
struct WeighedSurprise {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T log_probability, T weight) const {
    return weight == 0 ? 0 : -weight * log_probability;
  }
};

using BinaryFormula =
    std::variant<Add, Subtract, Multiply, DivideByAtLeastOne, First, SquaredDifference,
                 ExpOfDifference, ReluGrad, SigmoidGrad, ClipGrad, LogisticLoss, LogisticLossSlope,
                 LogLoss, LogLossSlope, Divide, DivideOrZero, TanhGrad, LogGrad, SqrtGrad,
                 SquareGrad, PowerGrad, CosGrad, WeighedSurprise, Equals, FillWhere, BinaryLogLoss,
                 BinaryLogLossSlope, HuberLoss, HuberSlope, Divergence, DivergenceSlope>;

using Reduction = std::variant<Add, Larger, Maximum>;

}  // namespace sparsefluid::kernels
