// Row tasks that draw rows in proportion to a power of their counts, through a tree of sums. The
// draws use only operations that IEEE 754 rounds exactly, so every device makes the same ones.
#pragma once

#include <limits>

#include "paddle/base/random.h"
#include "paddle/kernels/math/copy_tasks.h"

namespace sparsefluid::kernels {

inline constexpr int kTreeFanOut = 64;

// Counts of any type. A row's weight is its count to the power, 0 for a count of 0, and NaN for a
// count that is negative or not finite.
struct Counts {
  const void* data;
  DType dtype;
  int64_t size;
  double power;

  // Reads zeros beyond the last row.
  SPARSEFLUID_HOST_DEVICE void Read(int64_t first, int64_t count, double* out) const {
    const int64_t present = size - first < count ? size - first : count;
    ConvertCells::WithZeroOf(dtype, [&]<class From>(From) {
      for (int64_t j = 0; j < present; ++j)
        out[j] = static_cast<double>(static_cast<const From*>(data)[first + j]);
    });
    for (int64_t j = present; j < count; ++j) out[j] = 0;
  }

  SPARSEFLUID_HOST_DEVICE void WeighLeaf(int64_t leaf, double* weights) const {
    using Limits = std::numeric_limits<double>;
    Read(leaf * kTreeFanOut, kTreeFanOut, weights);
    const double exponent = power;
    for (int j = 0; j < kTreeFanOut; ++j) {
      const double count = weights[j];
      const double weight = Exp(exponent * PortableNormal::Log(count));
      const double if_finite = count > 0 ? weight : (count == 0 ? 0 : Limits::quiet_NaN());
      weights[j] = count <= Limits::max() ? if_finite : Limits::quiet_NaN();
    }
  }

 private:
  // 2^n * exp(r), where x = n * ln 2 + r, by Taylor's series. It is good to 1e-9.
  static SPARSEFLUID_HOST_DEVICE double Exp(double x) {
    constexpr double kRounder = 0x1.8p52;  // Adding it leaves the nearest integer in the low bits.
    const double rounded = x * 1.4426950408889634 + kRounder;
    const double r = x - (rounded - kRounder) * 0.6931471805599453;
    double series = 1;
    for (int n = 8; n > 0; --n) series = 1 + r * (1.0 / n) * series;
    const double value =
        series * std::bit_cast<double>((std::bit_cast<uint64_t>(rounded) + 1023) << 52);
    return x < -700 ? 0 : (x > 700 ? std::numeric_limits<double>::infinity() : value);
  }
};

// Level 0 has the total weight of each kTreeFanOut rows, and each further level that of as many
// nodes of the one before. The last level has one node.
struct CountTree {
  Counts counts;
  Span<double> levels[11];  // Enough for 2^63 rows.
  int depth;

  // Writes the weights below a node, and zeros where it has no child.
  SPARSEFLUID_HOST_DEVICE void ChildrenOf(int level, int64_t node, double* weights) const {
    if (level == 0) return counts.WeighLeaf(node, weights);
    const Span<double> below = levels[level - 1];
    for (int64_t j = 0, at = node * kTreeFanOut; j < kTreeFanOut; ++j, ++at)
      weights[j] = at < below.size ? below[at] : 0;
  }
};

struct SumTreeLevel {
  CountTree tree;
  int level;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t node) const {
    double weights[kTreeFanOut];
    tree.ChildrenOf(level, node, weights);
    for (int half = kTreeFanOut / 2; half > 0; half /= 2) {
      for (int j = 0; j < half; ++j) weights[j] += weights[j + half];
    }
    tree.levels[level][node] = weights[0];
  }
};

// Requires a total weight that is positive and finite.
struct DrawFromTree {
  CountTree tree;
  int64_t seed;
  const int64_t* step;  // Null for 0.
  int64_t* rows;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const uint64_t bits = RandomStream(seed, step != nullptr ? *step : 0).Bits(i);
    double left = static_cast<double>(bits >> 11) * 0x1p-53 * tree.levels[tree.depth - 1][0];
    int64_t node = 0;
    for (int level = tree.depth - 1; level >= 0; --level) {
      double weights[kTreeFanOut];
      tree.ChildrenOf(level, node, weights);
      // Should rounding leave some weight over, the last child that has any is taken.
      int chosen = 0;
      double before = 0;
      double sum = 0;
      for (int j = 0; j < kTreeFanOut && sum <= left; sum += weights[j++]) {
        if (weights[j] == 0) continue;
        chosen = j;
        before = sum;
      }
      left -= before;
      node = node * kTreeFanOut + chosen;
    }
    rows[i] = node;
  }
};

// The log of how often each of `rows` is expected among the draws; -inf if it is out of range.
template <class T>
struct LogExpectedCounts {
  Counts counts;
  const double* log_rate;  // The log of the number of draws over the total weight.
  const int64_t* rows;
  T* out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    double count = 0;
    if (0 <= rows[i] && rows[i] < counts.size) counts.Read(rows[i], 1, &count);
    out[i] = count == 0 ? -std::numeric_limits<T>::infinity()
                        : static_cast<T>(counts.power * std::log(count) + *log_rate);
  }
};

}  // namespace sparsefluid::kernels
