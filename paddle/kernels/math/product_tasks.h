// Tasks on the rows of a factorization machine's fields: their pairwise products, and their blends.
#pragma once

#include <type_traits>

#include "paddle/base/views.h"

namespace sparsefluid::kernels {

// A matrix for each sample.
template <class T>
struct Stacks {
  const T* data;
  int64_t height, width;
};

// Calls body(first column, count) over [begin, end). A constant count makes a CPU's loop a vector.
template <class Body>
[[gnu::always_inline]] SPARSEFLUID_HOST_DEVICE inline void ForEachStretch(int64_t begin,
                                                                          int64_t end, Body body) {
  for (; begin + 16 <= end; begin += 16) body(begin, std::integral_constant<int, 16>());
  for (; begin + 4 <= end; begin += 4) body(begin, std::integral_constant<int, 4>());
  for (; begin < end; ++begin) body(begin, std::integral_constant<int, 1>());
}

// Rows 2i and 2i + 1 of `out` are the sum of stack i's rows, and the sum of their squares.
template <class T>
struct SumAndSquares {
  Stacks<T> x;
  T* out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    ForEachStretch(begin, end, [&]<int Count>(int64_t first, std::integral_constant<int, Count>) {
      T sums[Count] = {};
      T squares[Count] = {};
      for (int64_t k = i * x.height; k < (i + 1) * x.height; ++k) {
        const T* const row = x.data + k * x.width + first;
        for (int j = 0; j < Count; ++j) sums[j] += row[j];
        for (int j = 0; j < Count; ++j) squares[j] += row[j] * row[j];
      }
      for (int j = 0; j < Count; ++j) out[2 * i * x.width + first + j] = sums[j];
      for (int j = 0; j < Count; ++j) out[(2 * i + 1) * x.width + first + j] = squares[j];
    });
  }
};

template <class T>
struct SumAndSquaresGrad {
  Stacks<T> x;
  const T* out_grad;
  T* x_grad;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    ForEachStretch(begin, end, [&]<int Count>(int64_t first, std::integral_constant<int, Count>) {
      // Local copies cannot alias what the loop writes.
      T shared[Count];
      T factors[Count];
      for (int j = 0; j < Count; ++j) shared[j] = out_grad[2 * i * x.width + first + j];
      for (int j = 0; j < Count; ++j) factors[j] = 2 * out_grad[(2 * i + 1) * x.width + first + j];
      const T* from = x.data + i * x.height * x.width + first;
      T* to = x_grad + i * x.height * x.width + first;
      for (int64_t k = 0; k < x.height; ++k, from += x.width, to += x.width) {
        T row[Count];
        for (int j = 0; j < Count; ++j) row[j] = shared[j] + factors[j] * from[j];
        for (int j = 0; j < Count; ++j) to[j] = row[j];
      }
    });
  }
};

// Row i of `out` is shares[i] of the way from that row of `from` to that row of `to`.
template <class T>
struct Interpolate {
  const T *from, *to, *shares;
  T* out;
  int64_t width;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const T share = shares[i];
    ForEachStretch(i * width + begin, i * width + end,
                   [&]<int Count>(int64_t at, std::integral_constant<int, Count>) {
                     T row[Count];  // A local copy cannot alias the operands.
                     for (int j = 0; j < Count; ++j)
                       row[j] = from[at + j] + (to[at + j] - from[at + j]) * share;
                     for (int j = 0; j < Count; ++j) out[at + j] = row[j];
                   });
  }
};

}  // namespace sparsefluid::kernels
