// Random numbers as pure functions of their coordinates, so that no result depends on the order
// of work. New table rows come from here: docs/formats.md fixes every constant.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "paddle/base/host_device.h"

namespace sparsefluid {

// SplitMix64's finalizer: a bijection in which every input bit moves every output bit.
SPARSEFLUID_HOST_DEVICE constexpr uint64_t Mix(uint64_t z) {
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

class RandomStream {
 public:
  SPARSEFLUID_HOST_DEVICE RandomStream(int64_t seed, int64_t key)
      : state_(Mix(Mix(static_cast<uint64_t>(seed) + kStep) ^ static_cast<uint64_t>(key))) {}

  SPARSEFLUID_HOST_DEVICE uint64_t Bits(int64_t index) const {
    return Mix(state_ + static_cast<uint64_t>(index + 1) * kStep);
  }

  // Draw number `index`: a multiple of 2^-24 in [0, 1).
  SPARSEFLUID_HOST_DEVICE double Unit(int64_t index) const {
    return static_cast<int32_t>(Bits(index) >> 40) * 0x1p-24;
  }

 private:
  static constexpr uint64_t kStep = 0x9E3779B97F4A7C15;
  uint64_t state_;
};

// Uniform in [min, max), or the constant `min` where the two are equal.
struct Uniform {
  double min = 0;
  double max = 0;
  int64_t seed = 0;

  // Both factors have 24 bits, so the product is exact and a fused multiply-add changes nothing.
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Draw(const RandomStream& stream, int64_t index) const {
    const auto value = static_cast<T>(min + stream.Unit(index) * static_cast<float>(max - min));
    return value < static_cast<T>(max) ? value : static_cast<T>(min);
  }
};

struct Normal {
  double mean = 0;
  double deviation = 1;
  int64_t seed = 0;

  // Box and Muller's transform.
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Draw(const RandomStream& stream, int64_t index) const {
    const double radius = std::sqrt(-2 * std::log(1 - stream.Unit(2 * index)));
    const double angle = 6.283185307179586 * stream.Unit(2 * index + 1);
    return static_cast<T>(mean + deviation * radius * std::cos(angle));
  }
};

// The same transform with the same bits on every device. It uses only operations that IEEE 754
// rounds exactly, which a library's logarithm and sine are not. Its series are good to 1e-9.
struct PortableNormal {
  double mean = 0;
  double deviation = 1;
  int64_t seed = 0;

  template <class T>
  SPARSEFLUID_HOST_DEVICE T Draw(const RandomStream& stream, int64_t index) const {
    return static_cast<T>(mean + deviation * Standard(stream.Bits(index)));
  }

  SPARSEFLUID_HOST_DEVICE static double Standard(uint64_t bits) {
    const double radius = std::sqrt(-2 * Log(OpenUnit(bits >> 32)));
    return radius * Sine(3.141592653589793 * (OpenUnit(bits) - 0.5));
  }

  // In (0, 1), from the low 31 bits.
  SPARSEFLUID_HOST_DEVICE static double OpenUnit(uint64_t bits) {
    return (static_cast<int32_t>(bits & INT32_MAX) + 0.5) * 0x1p-31;
  }

  // With x = fraction * 2^exponent and the fraction in [1/2, 1), by the series of artanh.
  SPARSEFLUID_HOST_DEVICE static double Log(double x) {
    // nvcc warns of std::bit_cast here, unless a user's op is compiled with an experimental flag.
    const auto bits = __builtin_bit_cast(uint64_t, x);
    const int32_t exponent = static_cast<int32_t>(bits >> 52) - 1022;
    const auto fraction = __builtin_bit_cast(double, bits << 12 >> 12 | uint64_t{1022} << 52);
    const double s = (fraction - 1) / (fraction + 1);
    double series = 0;
    for (int n = 17; n > 0; n -= 2) series = 1.0 / n + s * s * series;
    return exponent * 0.6931471805599453 + 2 * s * series;
  }

  // Within a right angle of zero, by Taylor's series.
  SPARSEFLUID_HOST_DEVICE static double Sine(double x) {
    double series = 1;
    for (int n = 13; n > 1; n -= 2) series = 1 - x * x * (1.0 / (n * (n - 1))) * series;
    return x * series;
  }
};

// Draws again until the value is within two deviations of the mean.
struct TruncatedNormal : PortableNormal {
  template <class T>
  SPARSEFLUID_HOST_DEVICE T Draw(const RandomStream& stream, int64_t index) const {
    for (uint64_t bits = stream.Bits(index);; bits = Mix(bits + 1)) {
      const double standard = Standard(bits);
      if (-2 <= standard && standard <= 2) return static_cast<T>(mean + deviation * standard);
    }
  }
};

}  // namespace sparsefluid
