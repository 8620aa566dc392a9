// The two 16-bit floats that a table can store. All is done on bits, so every device agrees.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "paddle/base/host_device.h"

namespace sparsefluid {

enum class Half : uint8_t { kNone, kFloat16, kBFloat16 };

namespace halves {

inline constexpr uint32_t kInfinity = 0x7F800000;
inline constexpr uint32_t kBiasGap = (127 - 15) << 23;  // Between float32's exponent and float16's.

template <class To, class From>
SPARSEFLUID_HOST_DEVICE To SameBits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// GCC joins the branches of several `?:` on one number, and then cannot vectorize their loop.
SPARSEFLUID_HOST_DEVICE inline uint32_t Choose(bool condition, uint32_t if_so, uint32_t otherwise) {
  return otherwise ^ ((if_so ^ otherwise) & -static_cast<uint32_t>(condition));
}

// A magnitude as the half's bits, followed by 16 more that rounding will drop.
SPARSEFLUID_HOST_DEVICE inline uint32_t Unrounded(uint32_t magnitude, Half format) {
  constexpr uint32_t kLeastNormal = kBiasGap + (1 << 23);
  constexpr uint32_t kTooLarge = kBiasGap + (31 << 23);
  const bool is_normal = magnitude >= kLeastNormal;
  const uint32_t normal = (Choose(magnitude < kTooLarge, magnitude, kTooLarge) - kBiasGap) << 3;
  const float scaled = SameBits<float>(Choose(is_normal, 0, magnitude)) * 0x1p40F;
  const auto whole = static_cast<int32_t>(scaled);
  const uint32_t subnormal = whole | static_cast<int>(static_cast<float>(whole) != scaled);
  return format == Half::kBFloat16 ? magnitude : Choose(is_normal, normal, subnormal);
}

}  // namespace halves

SPARSEFLUID_HOST_DEVICE inline float FromHalf(uint16_t half, Half format) {
  using halves::SameBits;
  const int32_t magnitude = half & 0x7FFF;
  const uint32_t normal = (magnitude << 13) + halves::Choose(magnitude < 0x7C00, halves::kBiasGap,
                                                             2 * halves::kBiasGap);
  const auto subnormal = SameBits<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const uint32_t float16 = halves::Choose(magnitude < 0x400, subnormal, normal) | (half & 0x8000U)
                                                                                      << 16;
  return SameBits<float>(format == Half::kBFloat16 ? uint32_t{half} << 16 : float16);
}

SPARSEFLUID_HOST_DEVICE constexpr float LargestHalf(Half format) {
  return format == Half::kBFloat16 ? 0x1.FEp127F : 65504.0F;
}

// Replaces an infinity by the largest number of its sign, and a NaN by `otherwise`.
SPARSEFLUID_HOST_DEVICE inline uint16_t SaturatedOr(uint16_t half, uint16_t otherwise,
                                                    Half format) {
  const int infinity = format == Half::kBFloat16 ? 0x7F80 : 0x7C00, magnitude = half & 0x7FFF;
  return halves::Choose(magnitude > infinity, otherwise,
                        half - static_cast<int>(magnitude == infinity));
}

// Rounds away from zero if `noise`, which has 16 bits, carries into the half. With uniform noise,
// the result is right on average.
SPARSEFLUID_HOST_DEVICE inline uint16_t ToHalf(float value, Half format, uint32_t noise) {
  const auto bits = halves::SameBits<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  const uint32_t rounded = (halves::Unrounded(magnitude, format) + noise) >> 16;
  return halves::Choose(magnitude > halves::kInfinity, 0x7FFF, rounded) | (bits >> 16 & 0x8000);
}

// Rounds to the nearest half, with ties to even.
SPARSEFLUID_HOST_DEVICE inline uint16_t ToNearestHalf(float value, Half format) {
  return ToHalf(value, format, 0x7FFF + (ToHalf(value, format, 0) & 1));
}

// A half as a type, so that a kernel over stored numbers is compiled for each format.
template <Half Format>
struct StoredHalf {
  static constexpr Half kFormat = Format;
  uint16_t bits;
};
using Float16 = StoredHalf<Half::kFloat16>;
using BFloat16 = StoredHalf<Half::kBFloat16>;

// From a stored number to the one that is computed with, and back to the nearest.
template <class T>
SPARSEFLUID_HOST_DEVICE T Decoded(T stored) {
  return stored;
}
template <Half Format>
SPARSEFLUID_HOST_DEVICE float Decoded(StoredHalf<Format> stored) {
  return FromHalf(stored.bits, Format);
}
template <class Stored>
using DecodedType = decltype(Decoded(Stored{}));

template <class Stored>
SPARSEFLUID_HOST_DEVICE Stored Encoded(DecodedType<Stored> value) {
  if constexpr (std::is_floating_point_v<Stored>) {
    return value;
  } else {
    return {ToNearestHalf(value, Stored::kFormat)};
  }
}

}  // namespace sparsefluid
