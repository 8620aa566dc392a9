// Row tasks that draw rows in proportion to a power of their counts, through a tree of sums. The
// draws use only operations that IEEE 754 rounds exactly, so every device makes the same ones.
#pragma once

#include <bit>
#include <limits>

#include "paddle/base/random.h"
#include "paddle/kernels/math/copy_tasks.h"

namespace sparsefluid::kernels {

inline constexpr int kTreeFanOut = 16;
inline constexpr int kDrawsAtOnce = 16;
inline constexpr int kRowsWeighedAtOnce = 64;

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

  SPARSEFLUID_HOST_DEVICE void WeighBlock(int64_t first, double* weights) const {
    using Limits = std::numeric_limits<double>;
    Read(first, kRowsWeighedAtOnce, weights);
    const double exponent = power;
    for (int j = 0; j < kRowsWeighedAtOnce; ++j) {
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

// Task i weighs block i of the rows. `weights` must have room for the whole of the last block.
struct WeighRows {
  Counts counts;
  double* weights;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    counts.WeighBlock(i * kRowsWeighedAtOnce, weights + i * kRowsWeighedAtOnce);
  }
};

// Level 0 has a number for each row, and each further level one for each group of the level below.
// The top level, `depth`, has just one: the total weight. Any other number starts as the weight
// under it, and SumGroups turns that into a running sum within its group.
struct CountTree {
  Span<double> levels[18];  // Enough for 2^63 rows.
  int depth;
  const int64_t* offsets;  // Where the groups of level 0 start. If null, each has kTreeFanOut rows.

  SPARSEFLUID_HOST_DEVICE Span<double> Group(int level, int64_t group) const {
    const Span<double> all = levels[level];
    if (level == 0 && offsets != nullptr)
      return {all.data + offsets[group], offsets[group + 1] - offsets[group]};
    const int64_t first = group * kTreeFanOut;
    return {all.data + first, all.size - first < kTreeFanOut ? all.size - first : kTreeFanOut};
  }
};

// Task i sums group i of a level, and gives its total to the level above.
struct SumGroups {
  CountTree tree;
  int level;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const Span<double> group = tree.Group(level, i);
    double sum = 0;
    for (int64_t j = 0; j < group.size; ++j) group[j] = sum += group[j];
    tree.levels[level + 1][i] = sum;
  }
};

// Task i makes block i of the draws. They descend together, so that their reads overlap. Requires a
// finite total weight. A draw from rows that have no weight gives -1.
struct DrawFromTree {
  CountTree tree;
  int64_t seed;
  const int64_t* step;    // Null for 0.
  const int64_t* groups;  // Of level 0, to draw from in turn. Null to draw from all rows.
  int64_t draws_each;
  Span<int64_t> rows;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const RandomStream random(seed, step != nullptr ? *step : 0);
    const int64_t first = i * kDrawsAtOnce;
    const int64_t count = rows.size - first < kDrawsAtOnce ? rows.size - first : kDrawsAtOnce;
    const int top = groups != nullptr ? 0 : tree.depth - 1;
    int64_t* const nodes = rows.data + first;
    double left[kDrawsAtOnce];
    for (int64_t j = 0; j < count; ++j) {
      const int64_t group = groups != nullptr ? groups[(first + j) / draws_each] : 0;
      const Span<double> sums = tree.Group(top, group);
      const double total = sums.size > 0 ? sums[sums.size - 1] : 0;
      left[j] = static_cast<double>(random.Bits(first + j) >> 11) * 0x1p-53 * total;
      nodes[j] = total > 0 ? group : -1;
    }
    for (int level = top; level >= 0; --level) {
      for (int64_t j = 0; j < count; ++j) {
        if (nodes[j] < 0) continue;
        const Span<double> sums = tree.Group(level, nodes[j]);
        const int64_t child = FirstBeyond(sums, left[j]);
        left[j] -= child > 0 ? sums[child - 1] : 0;
        nodes[j] = sums.data + child - tree.levels[level].data;
      }
    }
  }

 private:
  // Should rounding leave no sum beyond `value`, the last child that has any weight is taken.
  static SPARSEFLUID_HOST_DEVICE int64_t FirstBeyond(Span<double> sums, double value) {
    const double below_total =
        std::bit_cast<double>(std::bit_cast<uint64_t>(sums[sums.size - 1]) - 1);
    const double limit = value < below_total ? value : below_total;
    int64_t first = 0;
    if (sums.size == kTreeFanOut) {  // These comparisons need not wait for each other.
      for (int j = 0; j < kTreeFanOut; ++j) first += sums[j] <= limit;
      return first;
    }
    for (int64_t count = sums.size; count > 1; count -= count / 2)
      first += (sums[first + count / 2 - 1] <= limit) * (count / 2);
    return first;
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
