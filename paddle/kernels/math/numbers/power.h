// A power that a CPU loop can vectorize, which the C library's cannot. In float32 it is within one
// unit in the last place, and has std::pow's special cases; float64, CUDA, and vectors
// narrower than AVX2's, on which it would be slower, use the library's.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "paddle/base/host_device.h"

namespace sparsefluid::kernels {

SPARSEFLUID_HOST_DEVICE inline double PowerOf(double base, double exponent) {
  return std::pow(base, exponent);
}

// 2^(exponent * log2 |base|), in float64 since the exponent magnifies the logarithm's error.
[[gnu::always_inline]] SPARSEFLUID_HOST_DEVICE inline float PowerOf(float base, float exponent) {
#if defined(__CUDA_ARCH__) || !defined(__AVX2__)
  return std::pow(base, exponent);
#else
  using Limits = std::numeric_limits<float>;
  const float size = std::abs(base);

  // With size = 2^n * (1 + s) / (1 - s), its logarithm is n + 2 * atanh(s) / ln 2.
  constexpr uint32_t kRootOfHalf = 0x3F3504F3;
  const bool is_subnormal = size < Limits::min();
  const uint32_t bits = std::bit_cast<uint32_t>(is_subnormal ? size * 0x1p23F : size) - kRootOfHalf;
  float n = static_cast<float>(static_cast<int32_t>(bits) >> 23) - (is_subnormal ? 23.F : 0);
  n = size == 0 ? -Limits::infinity() : (size <= Limits::max() ? n : size);
  const double fraction = std::bit_cast<float>((bits & 0x7FFFFF) + kRootOfHalf);
  const double s = (fraction - 1) / (fraction + 1);
  const double z = s * s;
  const double atanh =
      s + s * z * ((1. / 3 + z * (1. / 5)) + z * z * (1. / 7 + z * (1. / 9 + z * (1. / 11))));
  double log2 = exponent * (n + 2.8853900817779268 * atanh);
  log2 = log2 < -200 ? -200 : log2;
  log2 = log2 > 200 ? 200 : log2;

  constexpr double kRounder = 0x1.8p52 + 1023;  // Leaves the biased exponent in the low bits.
  const double rounded = log2 + kRounder;
  const double r = (log2 - (rounded - kRounder)) * 0.6931471805599453;
  const double q = r * r;
  const double tail = (1. / 24 + r * (1. / 120)) + q * (1. / 720 + r * (1. / 5040));
  const double series = (1 + r) + q * ((1. / 2 + r * (1. / 6)) + q * tail);
  float power =
      static_cast<float>(series * std::bit_cast<double>(std::bit_cast<uint64_t>(rounded) << 52));

  // Every exponent from 2^24 on is even.
  const float small = std::abs(exponent) < 0x1p24F ? exponent : 0;
  const auto whole = static_cast<int32_t>(small);
  power = size == 1 ? (exponent == exponent ? 1 : exponent) : power;
  const uint32_t sign = std::bit_cast<uint32_t>(base) & static_cast<uint32_t>(whole) << 31;
  const float if_whole = std::bit_cast<float>(std::bit_cast<uint32_t>(power) | sign);
  const float otherwise = base < 0 ? (size > Limits::max() ? power : Limits::quiet_NaN()) : power;
  power = static_cast<float>(whole) == small ? if_whole : otherwise;
  return exponent == 0 ? 1 : (base == 1 ? 1 : power);
#endif
}

}  // namespace sparsefluid::kernels
