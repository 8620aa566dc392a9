// Sines and angles that a CPU loop can vectorize, which the C library's cannot. In float32 they are
// within a few units in the last place; float64, and CUDA, use the library's.
#pragma once

#include <cmath>

#include "paddle/base/host_device.h"

namespace sparsefluid::kernels {

// What is left of x / 2 pi beyond the nearest whole turn, for any float however large. Each part of
// 1 / 2 pi has 28 bits, so its product with x is exact, and so is the fraction of that.
inline double FractionOfTurn(float x) {
  const auto fraction = [](double turns) { return turns - std::rint(turns); };
  const auto sum = [=](auto... parts) { return (... + fraction(x * parts)); };
  return fraction(sum(0x28BE60Dp-28, 0xB939105p-56, 0x4A7F09Dp-84, 0x5F47D4Dp-112, 0x377036Dp-140,
                      0x8A5664Fp-168, 0x10E4107p-196));
}

// Within a quarter of a turn of zero, by Taylor's series.
inline float SineOfTurns(double turns) {
  const auto x = static_cast<float>(turns * 6.283185307179586);
  const float s = x * x;
  const float tail = 1.F / 362880 + s * (-1.F / 39916800 + s * (1.F / 6227020800.F));
  const float sine = x + x * s * (-1.F / 6 + s * (1.F / 120 + s * (-1.F / 5040 + s * tail)));
  return std::abs(sine) > 1 ? std::copysign(1.F, x) : sine;
}

// The angle of the point (x, y), neither of which is negative: the nearest multiple of 45 degrees,
// and Taylor's series for the rest.
inline float AngleOf(float y, float x) {
  constexpr float kTangent = 0.41421356F;  // Of half of 45 degrees.
  const bool is_steep = y * kTangent > x, is_flat = y < x * kTangent;
  const float t = (is_steep ? -x : (is_flat ? y : y - x)) / (is_steep ? y : (is_flat ? x : y + x));
  const float s = t * t;
  const float tail = -1.F / 11 + s * (1.F / 13 + s * (-1.F / 15 + s * (1.F / 17)));
  const float series = -1.F / 3 + s * (1.F / 5 + s * (-1.F / 7 + s * (1.F / 9 + s * tail)));
  return (is_steep ? 1.57079633F : (is_flat ? 0 : 0.78539816F)) + (t + t * s * series);
}

template <class T>
SPARSEFLUID_HOST_DEVICE T SineOf(T x) {
  return std::sin(x);
}
template <class T>
SPARSEFLUID_HOST_DEVICE T CosineOf(T x) {
  return std::cos(x);
}
template <class T>
SPARSEFLUID_HOST_DEVICE T ArcSineOf(T x) {
  return std::asin(x);
}
template <class T>
SPARSEFLUID_HOST_DEVICE T ArcCosineOf(T x) {
  return std::acos(x);
}
template <class T>
SPARSEFLUID_HOST_DEVICE T ArcTangentOf(T x) {
  return std::atan(x);
}

#ifndef __CUDACC__
inline float SineOf(float x) {
  const double turns = FractionOfTurn(std::abs(x));
  const double mirrored = std::copysign(0.5, turns) - turns;
  return std::copysign(1.F, x) * SineOfTurns(std::abs(turns) > 0.25 ? mirrored : turns);
}

inline float CosineOf(float x) { return SineOfTurns(0.25 - std::abs(FractionOfTurn(x))); }

inline float ArcSineOf(float x) {
  return std::copysign(AngleOf(std::abs(x), std::sqrt((1 - x) * (1 + x))), x);
}

inline float ArcCosineOf(float x) {
  const float acute = AngleOf(std::sqrt((1 - x) * (1 + x)), std::abs(x));
  return x < 0 ? 3.14159265F - acute : acute;
}

inline float ArcTangentOf(float x) { return std::copysign(AngleOf(std::abs(x), 1), x); }
#endif

}  // namespace sparsefluid::kernels
