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

// 2^n * exp(r), where x = n * ln 2 + r.
SPARSEFLUID_HOST_DEVICE inline float Exponential(float x) {
#ifdef __CUDA_ARCH__
  return std::exp(x);
#else
  constexpr float kRounder = 0x1.8p23F;    // Adding it leaves the nearest integer in the low bits.
  constexpr float kLn2High = 0x1.62ep-1F;  // Short, so that n times it is exact.
  constexpr float kLn2Low = 0x1.0bfbe8p-15F;
  x = x < -104 ? -104 : (x > 89 ? 89 : x);
  const float rounded = x * 0x1.715476p0F + kRounder;
  const float n = rounded - kRounder;
  const float r = x - n * kLn2High - n * kLn2Low;
  const float tail = 1.F / 24 + r * (1.F / 120 + r * (1.F / 720 + r * (1.F / 5040)));
  const float series = 1 + (r + r * r * (1.F / 2 + r * (1.F / 6 + r * tail)));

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

// Taylor's series near zero, and elsewhere formula 7.1.26 of Abramowitz and Stegun.
SPARSEFLUID_HOST_DEVICE inline float ErrorFunction(float x) {
#ifdef __CUDA_ARCH__
  return std::erf(x);
#else
  const float s = x * x;
  const float tail = -1.F / 42 + s * (1.F / 216 + s * (-1.F / 1320 + s * (1.F / 9360)));
  const float near_zero = 1.12837917F * (x + x * s * (-1.F / 3 + s * (1.F / 10 + s * tail)));
  const float t = 1 / (1 + 0.3275911F * std::abs(x));
  const float upper = 1.421413741F + t * (-1.453152027F + t * 1.061405429F);
  const float rest = t * (0.254829592F + t * (-0.284496736F + t * upper)) * Exponential(-s);
  return s < 0.5F ? near_zero : std::copysign(1 - rest, x);
#endif
}

}  // namespace sparsefluid::kernels
