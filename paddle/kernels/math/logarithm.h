// Logarithms that a CPU loop can vectorize, which the C library's cannot. In float32 they are
// within three units in the last place; float64, and CUDA, use the library's.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "paddle/kernels/math/exponential.h"

namespace sparsefluid::kernels {

SPARSEFLUID_HOST_DEVICE inline double Logarithm(double x) { return std::log(x); }

// n * ln 2 + 2 * atanh(s), where x = 2^n * (1 + s) / (1 - s).
SPARSEFLUID_HOST_DEVICE inline float Logarithm(float x) {
#ifdef __CUDA_ARCH__
  return std::log(x);
#else
  using Limits = std::numeric_limits<float>;
  constexpr uint32_t kRootOfHalf = 0x3F3504F3;
  const bool is_subnormal = x < Limits::min();
  const uint32_t bits = std::bit_cast<uint32_t>(is_subnormal ? x * 0x1p23F : x) - kRootOfHalf;
  const float n = static_cast<float>(static_cast<int32_t>(bits) >> 23) - (is_subnormal ? 23.F : 0);
  const float f = std::bit_cast<float>((bits & 0x7FFFFF) + kRootOfHalf) - 1;
  const float s = f / (2 + f);
  const float z = s * s;
  const float tail = z * (2.F / 3 + z * (2.F / 5 + z * (2.F / 7 + z * (2.F / 9))));
  const float finite = n * 0x1.62e43p-1F + (f - s * (f - tail));
  const float not_positive = x == 0 ? -Limits::infinity() : Limits::quiet_NaN();
  return x > 0 ? (x > Limits::max() ? x : finite) : not_positive;
#endif
}

SPARSEFLUID_HOST_DEVICE inline double LogOnePlus(double x) { return std::log1p(x); }

SPARSEFLUID_HOST_DEVICE inline float LogOnePlus(float x) {
#ifdef __CUDA_ARCH__
  return std::log1p(x);
#else
  const float sum = 1 + x;
  const float lost = (x - (sum - 1)) / sum;  // NaN if the sum is 0 or infinite.
  return std::copysign(Logarithm(sum) + (std::isnan(lost) ? 0 : lost), x);
#endif
}

// log(1 + exp(x)), which neither overflows nor loses a small result.
template <class T>
SPARSEFLUID_HOST_DEVICE T LogOnePlusExp(T x) {
  const T small = Exponential(-std::abs(x));
  const T sum = 1 + small;
  return (x < 0 ? 0 : x) + (Logarithm(sum) + (small - (sum - 1)) / sum);  // With what `sum` lost.
}

}  // namespace sparsefluid::kernels
