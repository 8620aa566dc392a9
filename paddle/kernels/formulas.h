// Elementwise formulas, written once for every device. To add one, define it and list it in
// UnaryFormula or BinaryFormula; the traversals follow from that.
#pragma once

#include <cmath>
#include <variant>

#include "paddle/base/host_device.h"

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
    return x < 0 ? 0 : x;  // In this order, a NaN shows.
  }
};

struct Sigmoid {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return 1 / (1 + std::exp(-x));
  }
};

struct DiffersFrom {
  double value;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x != T(value) ? 1 : 0;
  }
};

struct Clip {
  double low, high;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x < T(low) ? T(low) : (x > T(high) ? T(high) : x);
  }
};

using UnaryFormula = std::variant<Affine, Relu, Sigmoid, DiffersFrom, Clip>;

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

// For a divisor that counts something, and so may be zero along with the dividend.
struct DivideByAtLeastOne {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return x / (y < 1 ? 1 : y);
  }
};

struct Larger {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T y) const {
    return x < y ? y : x;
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
    return std::exp(x - y);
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
    return Relu{}(logit)-logit * label + std::log1p(std::exp(-std::abs(logit)));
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
    return weight * (probability == 0 ? T(kCostOfImpossible) : -std::log(probability));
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
    std::variant<Add, Subtract, Multiply, DivideByAtLeastOne, First, SquaredDifference,
                 ExpOfDifference, ReluGrad, SigmoidGrad, ClipGrad, LogisticLoss, LogisticLossSlope,
                 LogLoss, LogLossSlope>;

using Reduction = std::variant<Add, Larger>;

}  // namespace sparsefluid::kernels
