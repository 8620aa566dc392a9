// A row's columns are dealt into groups, and k of the groups' maxima reach some threshold. Only the
// entries that reach it too can win, and they are usually few more than k. Finding and ranking them
// takes loops that vectorize, where a heap would mispredict a branch at every level.
#include "paddle/kernels/cpu/dense/top_k.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include "paddle/kernels/cpu/vectors.h"
#include "paddle/platform/memory/allocator.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::kernels::cpu {
namespace {

// The largest k of one row after another, for one thread.
template <class T>
class LargestOfRow {
 public:
  LargestOfRow(int64_t widest, int64_t k)
      : k_(k),
        groups_(RoundUp(3 * k, kBlock)),
        room_(std::min(widest, kMostRanked + 4 * k) + 2 * kBlock),
        ordinals_(CPUPlace(), std::max(groups_, room_)),
        columns_(CPUPlace(), 2 * room_) {}

  // Writes the columns of the largest, the largest first.
  void Find(Span<const T> row, int64_t* best) {
    if (k_ == 1 && row.size < kBlock) return void(*best = FirstLargest(row));
    Ordinal least = row.size > groups_ ? ThresholdOf(row) : kLowest;
    int64_t count = 0;
    for (int64_t first = 0; first < row.size; first += kBlock) {
      const Span<const T> block = row.Slice(first, std::min(first + kBlock, row.size));
      count = Collect(block, first, least, count);
      // Ties, or a threshold that was too low, have filled the room.
      if (count > room_ - kBlock) least = Shrink(std::exchange(count, k_)) + 1;
    }
    if (count > std::max(kMostRanked, k_)) Shrink(std::exchange(count, k_));
    count <= kMostRanked ? Rank(count, best) : Sort(best);
  }

 private:
  // An integer that orders as the number does. The zeros are equal, and so are all NaN, at the top.
  using Ordinal = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  static constexpr Ordinal kHighest =
      std::bit_cast<Ordinal>(std::numeric_limits<T>::infinity()) + 1;
  static constexpr Ordinal kLowest = -kHighest;
  static constexpr int kBlock = 32;
  static constexpr int kWidth = kLanes<Ordinal>;
  static constexpr int64_t kMostRanked = int64_t{32} * kWidth;  // Ranking is quadratic.

  static Ordinal OrdinalOf(T number) {
    const auto bits = std::bit_cast<Ordinal>(number);
    const Ordinal size = bits & std::numeric_limits<Ordinal>::max();
    return size >= kHighest ? kHighest : (bits < 0 ? -size : size);
  }

  static int64_t FirstLargest(Span<const T> row) {
    int64_t best = 0;
    Ordinal largest = kLowest;
    for (int64_t j = 0; j < row.size; ++j) {
      const Ordinal ordinal = OrdinalOf(row[j]);
      best = ordinal > largest ? j : best;
      largest = std::max(largest, ordinal);
    }
    return best;
  }

  // Returns an ordinal that at least k entries reach.
  Ordinal ThresholdOf(Span<const T> row) const {
    Ordinal* __restrict const maxima = ordinals_.data();
    const int64_t groups = groups_;
    std::fill_n(maxima, groups, kLowest);
    for (int64_t first = 0; first < row.size; first += groups) {
      const int64_t count = std::min(groups, row.size - first);
      for (int64_t j = 0; j < count; ++j)
        maxima[j] = std::max(maxima[j], OrdinalOf(row[first + j]));
    }
    Ordinal low = kHighest;
    Ordinal high = kLowest;
    for (int64_t j = 0; j < groups; ++j) {
      low = std::min(low, maxima[j]);
      high = std::max(high, maxima[j]);
    }
    // Bisects until few more than k of the maxima reach `low`.
    for (int64_t reaching = groups; low < high && reaching > k_ + k_ / 8 + 1;) {
      const Ordinal middle = std::midpoint(high, low);  // Rounds up.
      Ordinal count = 0;
      for (int64_t j = 0; j < groups; ++j) count += maxima[j] >= middle ? 1 : 0;
      low = count >= k_ ? middle : low;
      high = count >= k_ ? high : middle - 1;
      reaching = count >= k_ ? count : reaching;
    }
    return low;
  }

  // Appends the entries that reach `least` to the `count` candidates, and returns the new count.
  int64_t Collect(Span<const T> block, int64_t first, Ordinal least, int64_t count) const {
    const auto mark = [&](uint32_t size) {
      uint32_t marks = 0;
#pragma GCC unroll 1  // GCC vectorizes the loop only if it has not unrolled it first.
      for (uint32_t j = 0; j < size; ++j) marks |= OrdinalOf(block[j]) >= least ? kBits[j] : 0;
      return marks;
    };
    uint32_t marks = block.size == kBlock ? mark(kBlock) : mark(block.size);
    for (; marks != 0; marks &= marks - 1, ++count) {
      const int j = std::countr_zero(marks);
      ordinals_.data()[count] = OrdinalOf(block[j]);
      columns_.data()[count] = first + j;
    }
    return count;
  }

  // The candidates' numbers, in the memory after their columns.
  int64_t* Numbered(int64_t count) const {
    int64_t* const numbers = columns_.data() + room_;
    std::iota(numbers, numbers + count, 0);
    return numbers;
  }
  auto BetterFirst() const {
    return [ordinals = ordinals_.data()](int64_t a, int64_t b) {
      return ordinals[a] != ordinals[b] ? ordinals[a] > ordinals[b] : a < b;
    };
  }

  // Keeps the best k candidates, still in the order of their columns. Returns the worst's ordinal.
  Ordinal Shrink(int64_t count) const {
    int64_t* const numbers = Numbered(count);
    std::nth_element(numbers, numbers + k_ - 1, numbers + count, BetterFirst());
    Ordinal* const ordinals = ordinals_.data();
    const int64_t last = numbers[k_ - 1];
    const Ordinal worst = ordinals[last];
    for (int64_t i = 0, kept = 0; i < count; ++i) {
      const bool stays = ordinals[i] >= worst + (i > last ? 1 : 0);
      ordinals[kept] = ordinals[i];
      columns_.data()[kept] = columns_.data()[i];
      kept += stays ? 1 : 0;
    }
    return worst;
  }

  // A candidate's place is the number of candidates that beat it.
  void Rank(int64_t count, int64_t* best) const {
    Ordinal* const ordinals = ordinals_.data();
    std::fill_n(ordinals + count, kWidth, kLowest);
    Vector<Ordinal> lanes;
    for (int lane = 0; lane < kWidth; ++lane) lanes[lane] = lane;
    for (int64_t first = 0; first < count; first += kWidth) {
      const Vector<Ordinal> own = Load<kWidth>(ordinals + first);
      const int64_t end = std::min(first + kWidth, count);
      Vector<Ordinal> places{};  // A comparison gives -1 where it holds.
      for (int64_t j = 0; j < first; ++j) places -= ordinals[j] >= own;
      for (int64_t j = first; j < end; ++j)
        places -= ordinals[j] > own + (static_cast<Ordinal>(j - first) < lanes);
      for (int64_t j = end; j < count; ++j) places -= ordinals[j] > own;
      for (int64_t j = first; j < end; ++j) {
        int64_t loser = 0;
        *(places[j - first] < k_ ? best + places[j - first] : &loser) = columns_.data()[j];
      }
    }
  }

  // For exactly k candidates.
  void Sort(int64_t* best) const {
    int64_t* const numbers = Numbered(k_);
    std::sort(numbers, numbers + k_, BetterFirst());
    for (int64_t i = 0; i < k_; ++i) best[i] = columns_.data()[numbers[i]];
  }

  static constexpr auto kBits = [] {
    std::array<uint32_t, kBlock> bits{};
    for (int j = 0; j < kBlock; ++j) bits[j] = 1U << j;
    return bits;
  }();

  int64_t k_, groups_, room_;
  Scratch<Ordinal> ordinals_;  // Of the groups' maxima, and then of the candidates.
  Scratch<int64_t> columns_;   // Of the candidates, ascending.
};

}  // namespace

template <class T>
void KeepLargestByThreshold(const KeepLargest<T>& task, int64_t count) {
  const int64_t k = task.values.width;
  const int64_t widest = CeilDiv(task.x.width, task.segments);
  ParallelFor(count, PieceFor((widest + 16 * k) * sizeof(T)), [&](int64_t begin, int64_t end) {
    LargestOfRow<T> largest(widest, k);
    for (int64_t i = begin; i < end; ++i) {
      const Span<const T> segment = task.Segment(i);
      int64_t* const best = task.columns + i * k;
      largest.Find(segment, best);
      for (int64_t j = 0; j < k; ++j) task.values.row(i)[j] = segment[best[j]];
      task.Renumber(i);
    }
  });
}

template void KeepLargestByThreshold(const KeepLargest<float>&, int64_t);
template void KeepLargestByThreshold(const KeepLargest<double>&, int64_t);

}  // namespace sparsefluid::kernels::cpu
