// exp, tanh and erf that a CPU loop can vectorize, which the C library's cannot. In float32 they
// are within a few units in the last place; float64, and CUDA, use the library's.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "paddle/base/host_device.h"

namespace sparsefluid::kernels {

SPARSEFLUID_HOST_DEVICE inline double Exponential(double x) { return std::exp(x); }
SPARSEFLUID_HOST_DEVICE inline double HyperbolicTangent(double x) { return std::tanh(x); }
SPARSEFLUID_HOST_DEVICE inline double ErrorFunction(double x) { return std::erf(x); }

// With one rounding, where the instruction set can.
inline float TimesPlus(float x, float y, float z) {
#ifdef __FMA__
  return __builtin_fmaf(x, y, z);
#else
  return x * y + z;
#endif
}

// The polynomial in x with these coefficients, from the constant on.
template <class... Floats>
[[gnu::always_inline]] inline float Polynomial(float x, float constant, Floats... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return constant;
  } else {
    return TimesPlus(x, Polynomial(x, rest...), constant);
  }
}

// 2^n * exp(r), where x = n * ln 2 + r.
SPARSEFLUID_HOST_DEVICE inline float Exponential(float x) {
#ifdef __CUDA_ARCH__
  return std::exp(x);
#else
  constexpr float kRounder = 0x1.8p23F;    // Adding it leaves the nearest integer in the low bits.
  constexpr float kLn2High = 0x1.62ep-1F;  // Short, so that n times it is exact.
  constexpr float kLn2Low = 0x1.0bfbe8p-15F;
  x = x < -104 ? -104 : (x > 89 ? 89 : x);
  const float rounded = TimesPlus(x, 0x1.715476p0F, kRounder);
  const float n = rounded - kRounder;
  const float r = TimesPlus(n, -kLn2Low, TimesPlus(n, -kLn2High, x));
  const float tail = Polynomial(r, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040);
  const float series = 1 + TimesPlus(r * r, tail, r);

  // In two factors, since 2^n itself may be out of range.
  const uint32_t biased =
      std::bit_cast<uint32_t>(rounded) - std::bit_cast<uint32_t>(kRounder) + 254;
  return series * std::bit_cast<float>(biased / 2 << 23) *
         std::bit_cast<float>((biased - biased / 2) << 23);
#endif
}

SPARSEFLUID_HOST_DEVICE inline float HyperbolicTangent(float x) {
#ifdef __CUDA_ARCH__
  return std::tanh(x);
#else
  const float s = x * x;
  const float tail = -17.F / 315 + s * (62.F / 2835 + s * (-1382.F / 155925));
  const float near_zero = x + x * s * (-1.F / 3 + s * (2.F / 15 + s * tail));
  const float e = Exponential(-2 * std::abs(x));
  return s < 0.1F ? near_zero : std::copysign((1 - e) / (1 + e), x);
#endif
}

// A rational function, fitted for the least relative error up to where erf rounds to 1.
SPARSEFLUID_HOST_DEVICE inline float ErrorFunction(float x) {
#ifdef __CUDA_ARCH__
  return std::erf(x);
#else
  const float s = x * x;
  const float p = Polynomial(s, 1.1283791F, 0.19040678F, 0.05274877F, 3.7656315e-3F, 2.848832e-4F,
                             2.050087e-6F);
  const float q =
      Polynomial(s, 1.F, 0.5020763F, 0.11410925F, 1.49692455e-2F, 1.1625392e-3F, 3.8091737e-5F);
  const float ratio = x * p / q;
  const float within = std::abs(ratio) > 1 ? std::copysign(1.F, x) : ratio;
  return s > 15.3F ? std::copysign(1.F, x) : within;
#endif
}

}  // namespace sparsefluid::kernels
