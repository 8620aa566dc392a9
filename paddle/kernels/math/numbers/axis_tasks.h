// Tasks that work along one axis of a tensor of floats or int64. NumberKernels::ForEachSegment runs
// those that are listed here. The axis is cut into segments, so that one long line is parallel too.
#pragma once

#include <variant>

#include "paddle/base/views.h"
#include "paddle/kernels/math/numbers/arithmetic.h"

namespace sparsefluid::kernels {

// A tensor seen as [outer, length, inner].
struct AroundAxis {
  int64_t outer, length, inner;
};

// The positions [begin, end) of one line along the axis.
struct AxisSegment {
  int64_t begin, end;
  int64_t first, stride;  // Of the line, in the tensor.

  SPARSEFLUID_HOST_DEVICE int64_t At(int64_t position) const { return first + position * stride; }
};

// Segments are numbered as the cells of a tensor whose axis has one entry for each.
struct AxisSegments {
  AroundAxis shape;
  int64_t size;

  SPARSEFLUID_HOST_DEVICE int64_t per_line() const { return CeilDiv(shape.length, size); }
  AroundAxis coarse() const { return {shape.outer, per_line(), shape.inner}; }
  int64_t count() const { return shape.outer * per_line() * shape.inner; }

  SPARSEFLUID_HOST_DEVICE AxisSegment operator[](int64_t i) const {
    const int64_t row = i / shape.inner, begin = row % per_line() * size;
    return {begin, Minimum{}(begin + size, shape.length),
            row / per_line() * shape.length * shape.inner + i % shape.inner, shape.inner};
  }
};

template <class T>
struct RunningSums {
  AxisSegments segments;
  bool exclusive, reverse;
  const T* x;
  const T* starts;  // By segment, the sum of all that comes before it. Null for zeros.
  T* sums;          // Each of these two may be null.
  T* totals;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const AxisSegment segment = segments[i];
    T sum = starts != nullptr ? starts[i] : 0;
    for (int64_t step = 0; step < segment.end - segment.begin; ++step) {
      const int64_t at = segment.At(reverse ? segment.end - 1 - step : segment.begin + step);
      const T next = Add{}(sum, x[at]);
      if (sums != nullptr) sums[at] = exclusive ? sum : next;
      sum = next;
    }
    if (totals != nullptr) totals[i] = sum;
  }
};

// Numbers with the positions along the axis that they came from.
template <class T>
struct Positioned {
  T* values;
  int64_t* positions;  // Null if no number has moved yet.
};

// Finds each segment's first largest or first smallest number. A NaN beats any other.
template <class T>
struct FindExtremes {
  AxisSegments segments;
  bool largest;
  Positioned<T> from, to;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    largest ? Find(i, [](T x, T y) { return x > y; }) : Find(i, [](T x, T y) { return x < y; });
  }

  // Finds the number, and then its position. One pass would mispredict a branch at each new best.
  template <class Beats>
  SPARSEFLUID_HOST_DEVICE void Find(int64_t i, Beats beats) const {
    const AxisSegment segment = segments[i];
    const auto value_at = [&](int64_t position) { return from.values[segment.At(position)]; };
    T best = value_at(segment.begin);
    int nans = 0;
    for (int64_t position = segment.begin; position < segment.end; ++position) {
      const T value = value_at(position);
      best = beats(value, best) ? value : best;
      nans += std::isnan(value) ? 1 : 0;
    }
    int64_t found = segment.begin;
    while (nans > 0 ? !std::isnan(value_at(found)) : value_at(found) != best) ++found;
    to.values[i] = value_at(found);
    to.positions[i] = from.positions != nullptr ? from.positions[segment.At(found)] : found;
  }
};

// One pass of a stable merge sort, in which NaN is the largest. With a `run` of 0 it sorts each
// segment. Otherwise it merges pairs of sorted runs of that many numbers, a whole number of
// segments.
template <class T>
struct SortPass {
  AxisSegments segments;
  bool descending;
  int64_t run;
  Positioned<T> from, to;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    run == 0 ? Insert(segments[i]) : Merge(segments[i]);
  }

  SPARSEFLUID_HOST_DEVICE bool Precedes(T x, T y) const {
    return descending ? RanksAbove(x, y) : RanksAbove(y, x);
  }

  SPARSEFLUID_HOST_DEVICE void Insert(const AxisSegment& segment) const {
    for (int64_t position = segment.begin; position < segment.end; ++position) {
      int64_t at = segment.At(position);
      const T value = from.values[at];
      while (at > segment.At(segment.begin) && Precedes(value, to.values[at - segment.stride])) {
        to.values[at] = to.values[at - segment.stride];
        to.positions[at] = to.positions[at - segment.stride];
        at -= segment.stride;
      }
      to.values[at] = value;
      to.positions[at] = position;
    }
  }

  SPARSEFLUID_HOST_DEVICE void Merge(const AxisSegment& segment) const {
    const int64_t start = segment.begin / (2 * run) * (2 * run);
    const int64_t middle = Minimum{}(start + run, segments.shape.length);
    const int64_t end = Minimum{}(middle + run, segments.shape.length);
    const auto right_leads = [&](int64_t left, int64_t right) {
      return Precedes(from.values[segment.At(right)], from.values[segment.At(left)]);
    };
    // The earlier segments take a prefix of each run. Where the two prefixes end adds up to `ends`.
    const int64_t ends = segment.begin + middle;
    int64_t left = Maximum{}(start, ends - end);
    for (int64_t high = Minimum{}(middle, segment.begin); left < high;) {
      const int64_t guess = (left + high) / 2;
      right_leads(guess, ends - guess - 1) ? high = guess : left = guess + 1;
    }
    for (int64_t position = segment.begin, right = ends - left; position < segment.end;
         ++position) {
      const bool takes_right = left == middle || (right < end && right_leads(left, right));
      const int64_t source = segment.At(takes_right ? right++ : left++);
      to.values[segment.At(position)] = from.values[source];
      to.positions[segment.At(position)] = from.positions[source];
    }
  }
};

// Puts each number back at its position.
template <class T>
struct Unsort {
  AxisSegments segments;
  Positioned<T> from;
  T* to;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const AxisSegment segment = segments[i];
    for (int64_t at = segment.At(segment.begin); at < segment.At(segment.end); at += segment.stride)
      to[segment.At(from.positions[at])] = from.values[at];
  }
};

template <class T>
using AxisTask = std::variant<RunningSums<T>, FindExtremes<T>, SortPass<T>, Unsort<T>>;

}  // namespace sparsefluid::kernels
