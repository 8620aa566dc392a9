// Activations and other functions of one float. formulas.h lists them, and explains `Gradient`.
#pragma once

#include <cmath>
#include <numbers>

#include "paddle/base/host_device.h"
#include "paddle/kernels/math/basic_formulas.h"
#include "paddle/kernels/math/exponential.h"
#include "paddle/kernels/math/logarithm.h"
#include "paddle/kernels/math/numbers/power.h"
#include "paddle/kernels/math/numbers/trigonometry.h"

namespace sparsefluid::kernels {

struct Relu {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x < 0 ? 0 : x;  // Comparing this way propagates a NaN.
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T out, T grad) const {
    return out > 0 ? grad : 0;
  }
};

struct Sigmoid {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return 1 / (1 + Exponential(-x));
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T out, T grad) const {
    return grad * out * (1 - out);
  }
};

struct Tanh {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return HyperbolicTangent(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T out, T grad) const {
    return grad * (1 - out * out);
  }
};

struct Exp {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return Exponential(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T out, T grad) const {
    return out * grad;
  }
};

struct Log {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return Logarithm(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return grad / x;
  }
};

struct Log1p {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return LogOnePlus(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return grad / (1 + x);
  }
};

struct Sqrt {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return std::sqrt(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T out, T grad) const {
    return grad / (2 * out);
  }
};

struct Rsqrt {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return 1 / std::sqrt(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T out, T grad) const {
    return -grad * out * out * out / 2;
  }
};

struct Reciprocal {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return 1 / x;
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T out, T grad) const {
    return -grad * out * out;
  }
};

struct Power {
  double exponent;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return PowerOf(x, T(exponent));
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    const T slope = T(exponent) * PowerOf(x, T(exponent - 1)) * grad;
    return T(exponent) == 0 ? 0 : slope;
  }
};

// A power whose exponent is a small multiple of a half, by multiplying and a square root.
struct SmallPower {
  static constexpr int kMostHalves = 8;  // Either way from 0.
  int halves;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    const int size = halves < 0 ? -halves : halves;
    T power = 1;
    if (size % 2 != 0) {
      x = x == T(-INFINITY) ? -x : x + 0;  // As in std::pow, the sign of these two does not count.
      power = std::sqrt(x);
    }
    const T square = x * x;
    power *= ((size & 2) != 0 ? x : 1) * ((size & 4) != 0 ? square : 1) *
             ((size & 8) != 0 ? square * square : 1);
    return halves < 0 ? 1 / power : power;
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    const T slope = T(halves) / 2 * SmallPower{halves - 2}(x)*grad;
    return halves == 0 ? 0 : slope;
  }
};

struct Sin {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return SineOf(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return CosineOf(x) * grad;
  }
};

struct Cos {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return CosineOf(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return -SineOf(x) * grad;
  }
};

struct Asin {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return ArcSineOf(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return grad / std::sqrt((1 - x) * (1 + x));
  }
};

struct Acos {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return ArcCosineOf(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return -Asin{}.Gradient(x, grad);
  }
};

struct Atan {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return ArcTangentOf(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return grad / (1 + x * x);
  }
};

struct Erf {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return ErrorFunction(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return T(2 * std::numbers::inv_sqrtpi) * Exponential(-x * x) * grad;
  }
};

struct Floor {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return std::floor(x);
  }
};

struct Ceil {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return std::ceil(x);
  }
};

struct Round {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return std::rint(x);
  }
};

struct LeakyRelu {
  double alpha;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x > 0 ? x : T(alpha) * x;
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return x > 0 ? grad : T(alpha) * grad;
  }
};

struct Elu {
  double alpha, scale;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return T(scale) * (x > 0 ? x : T(alpha) * (Exponential(x) - 1));
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return T(scale) * (x > 0 ? 1 : T(alpha) * Exponential(x)) * grad;
  }
};

struct Gelu {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x / 2 * (1 + Erf{}(x * T(std::numbers::sqrt2 / 2)));
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    const T z = x * T(std::numbers::sqrt2 / 2);
    return (1 + Erf{}(z) + Erf{}.Gradient(z, z)) / 2 * grad;
  }
};

// The usual approximation of Gelu, with (1 + tanh(z)) / 2 written as sigmoid(2 * z).
struct TanhGelu {
  static constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double kCubic = 0.044715 * kLinear;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x * Sigmoid{}(x * (T(kLinear) + T(kCubic) * x * x));
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    const T gate = Sigmoid{}(x * (T(kLinear) + T(kCubic) * x * x));
    return (gate + Sigmoid{}.Gradient(gate, x) * (T(kLinear) + T(3 * kCubic) * x * x)) * grad;
  }
};

struct Softplus {
  Clip clip = {-HUGE_VAL, HUGE_VAL};

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return LogOnePlusExp(clip(x));
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return clip.Gradient(x, Sigmoid{}(x)*grad);
  }
};

struct LogSigmoid {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return -Softplus{}(-x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return Sigmoid{}(-x) * grad;
  }
};

struct Softsign {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x / (1 + std::abs(x));
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return grad / Square{}(1 + std::abs(x));
  }
};

struct Swish {
  double beta;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x * Sigmoid{}(T(beta) * x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    const T gate = Sigmoid{}(T(beta) * x);
    return (gate + Sigmoid{}.Gradient(gate, T(beta) * x)) * grad;
  }
};

struct Mish {
  double threshold;  // Beyond it, either way, the softplus is taken to be its asymptote.

  template <class T>
  SPARSEFLUID_HOST_DEVICE T Soft(T x) const {
    return x > T(threshold) ? x : (x < T(-threshold) ? Exponential(x) : Softplus{}(x));
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x * Tanh{}(Soft(x));
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    const T gate = Tanh{}(Soft(x));
    return (gate + Tanh{}.Gradient(gate, x) * (1 - Exponential(-Soft(x)))) * grad;
  }
};

struct HardSigmoid {
  double slope, offset;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return Clip{0, 1}(T(slope) * x + T(offset));
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T out, T grad) const {
    return Clip{0, 1}.Gradient(out, T(slope) * grad);
  }
};

struct HardSwish {
  double threshold, scale, offset;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x * Clip{0, threshold}(x + T(offset)) / T(scale);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    const Clip clip{0, threshold};
    return (clip(x + T(offset)) + clip.Gradient(x + T(offset), x)) / T(scale) * grad;
  }
};

struct ScaledTanh {
  double inner, outer;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return T(outer) * Tanh{}(T(inner) * x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return Tanh{}.Gradient(Tanh{}(T(inner) * x), T(inner * outer) * grad);
  }
};

struct TanhShrink {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x - Tanh{}(x);
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return Square{}(Tanh{}(x)) * grad;
  }
};

// Gives 0 in [low, high], and moves any other number towards 0 by `shift`.
struct Shrink {
  double low, high, shift;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T operator()(T x) const {
    return x >= T(low) && x <= T(high) ? 0 : x - (x > 0 ? T(shift) : T(-shift));
  }
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Gradient(T x, T grad) const {
    return x >= T(low) && x <= T(high) ? 0 : grad;
  }
};

}  // namespace sparsefluid::kernels
