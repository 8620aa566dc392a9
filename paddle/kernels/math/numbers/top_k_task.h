// The row task behind `top_k`. The CPU gets its results another way, in cpu/dense/top_k.cc.
#pragma once

#include "paddle/base/views.h"
#include "paddle/kernels/math/formulas.h"

namespace sparsefluid::kernels {

// The largest of each row, descending, and of equals the leftmost first.
//
// The best so far are a heap in the row's outputs, with the worst at its root. Most entries lose to
// the root in one comparison. In a rising row none would, so blocks of the row are visited in a
// scattered order, which makes sorted input cost what random input does.
template <class T>
struct KeepLargest {
  Matrix<const T> x;
  Matrix<T> values;
  int64_t* columns;
  // Each row of `x` is cut into this many segments of at least k, which have a row of `values`
  // each.
  int64_t segments = 1;
  const int64_t* column_of = nullptr;  // If set, the column to give for each entry of `x`.

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const Span<const T> segment = Segment(i);
    Keep(segment.data, segment.size, i);
    Renumber(i);
  }

  SPARSEFLUID_HOST_DEVICE Span<const T> Segment(int64_t i) const {
    const int64_t first = StartOf(i % segments);
    return {x.row(i / segments) + first, StartOf(i % segments + 1) - first};
  }

  // Turns the columns that were found within segment i into those to give.
  SPARSEFLUID_HOST_DEVICE void Renumber(int64_t i) const {
    const int64_t first = StartOf(i % segments);
    for (int64_t at = i * values.width; at < (i + 1) * values.width; ++at) {
      columns[at] += first;
      if (column_of != nullptr) columns[at] = column_of[i / segments * x.width + columns[at]];
    }
  }

 private:
  SPARSEFLUID_HOST_DEVICE int64_t StartOf(int64_t segment) const {
    return segment * x.width / segments;
  }

  SPARSEFLUID_HOST_DEVICE void Keep(const T* row, int64_t width, int64_t i) const {
    const int64_t k = values.width;
    const Heap heap{values.row(i), columns + i * k};
    for (int64_t at = k - 1; at >= 0; --at) heap.Sink({row[at], at}, at, k);

    int64_t blocks = 1;
    while (blocks < kMostBlocks && blocks * kShortBlock < width - k) blocks *= 2;
    const int64_t length = CeilDiv(width - k, blocks);
    // An odd stride visits every number below a power of two. The golden ratio spreads them evenly.
    const int64_t stride = (blocks * 633 / 1024) | 1;
    for (int64_t turn = 0; turn < blocks; ++turn) {
      const int64_t begin = k + ((turn * stride) & (blocks - 1)) * length;
      Offer(row, begin, begin + length < width ? begin + length : width, heap);
    }

    for (int64_t size = k - 1; size > 0; --size) {
      const Entry last = heap.At(size);
      heap.Put(heap.At(0), size);
      heap.Sink(last, 0, size);
    }
  }

  // Blocks stay long enough for memory to be read ahead.
  static constexpr int64_t kMostBlocks = 256;
  static constexpr int64_t kShortBlock = 64;

  struct Entry {
    T value;
    int64_t column;

    SPARSEFLUID_HOST_DEVICE bool Beats(const Entry& other) const {
      // Ties and NaN are rare, so a CPU predicts this branch, as it could not one on `is_above`.
      const bool is_above = value > other.value;
      if (is_above != (other.value > value)) return is_above;
      return RanksAbove(value, other.value) ||
             (!RanksAbove(other.value, value) && column < other.column);
    }
  };

  struct Heap {
    T* values;
    int64_t* columns;

    SPARSEFLUID_HOST_DEVICE Entry At(int64_t at) const { return {values[at], columns[at]}; }

    SPARSEFLUID_HOST_DEVICE void Put(const Entry& entry, int64_t at) const {
      values[at] = entry.value;
      columns[at] = entry.column;
    }

    // Replaces entry `at` of the first `size`. Requires that its children are heaps.
    SPARSEFLUID_HOST_DEVICE void Sink(const Entry& entry, int64_t at, int64_t size) const {
      for (int64_t child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
        if (child + 1 < size) child += At(child).Beats(At(child + 1)) ? 1 : 0;
        if (!entry.Beats(At(child))) break;
        Put(At(child), at);
      }
      Put(entry, at);
    }
  };

  // No entry of the heap is from later in [begin, end), so one test settles ties for all the rest.
  SPARSEFLUID_HOST_DEVICE void Offer(const T* row, int64_t begin, int64_t end, Heap heap) const {
    for (int64_t j = begin; j < end; ++j) {
      const Entry worst = heap.At(0);
      if (j > worst.column) {
        while (j < end && !RanksAbove(row[j], worst.value)) ++j;
      } else {
        while (j < end && RanksAbove(worst.value, row[j])) ++j;
      }
      if (j < end) heap.Sink({row[j], j}, 0, values.width);
    }
  }
};

}  // namespace sparsefluid::kernels
