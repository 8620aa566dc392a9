// Losses of one prediction and its label, each with its slope in the prediction. BinaryFormula
// lists them.
#pragma once

#include "paddle/kernels/math/basic_formulas.h"
#include "paddle/kernels/math/logarithm.h"

namespace sparsefluid::kernels {

struct BinaryLogLoss {
  double epsilon;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T chance, T label) const {
    return -label * Logarithm(chance + T(epsilon)) -
           (1 - label) * Logarithm(1 - chance + T(epsilon));
  }
};

struct BinaryLogLossSlope {
  double epsilon;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T chance, T label) const {
    return (1 - label) / (1 - chance + T(epsilon)) - label / (chance + T(epsilon));
  }
};

struct HuberSlope {
  double delta;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T label) const {
    return Clip{-delta, delta}(x - label);
  }
};

struct HuberLoss {
  double delta;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x, T label) const {
    const T slope = HuberSlope{delta}(x, label);
    return slope * (x - label - slope / 2);
  }
};

// A term of the Kullback-Leibler divergence.
struct Divergence {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T log_chance, T target) const {
    return target <= 0 ? 0 : target * (Logarithm(target) - log_chance);
  }
};

struct DivergenceSlope {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T /*log_chance*/, T target) const {
    return target <= 0 ? 0 : -target;
  }
};

}  // namespace sparsefluid::kernels
