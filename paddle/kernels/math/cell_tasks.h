// Work that is the same on every device, and in which each cell of a matrix stands alone: task(i,
// begin, end) does those columns of row i. DenseKernels::ForEachCell runs them.
#pragma once

#include <limits>
#include <variant>

#include "paddle/base/dtype.h"
#include "paddle/base/random.h"
#include "paddle/kernels/math/sequence_tasks.h"

namespace sparsefluid::kernels {

// Zeroes some cells and scales the rest. Which ones depends on the seed, the step and the cell.
template <class T>
struct DropCells {
  Matrix<const T> x;
  int64_t seed;
  const int64_t* step;    // Null for 0.
  const int64_t* offset;  // The number of x's first cell. Null for 0.
  double chance;
  T scale;
  T* out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const RandomStream stream(seed, step != nullptr ? *step : 0);
    const int64_t first = offset != nullptr ? *offset : 0;
    for (int64_t at = i * x.width + begin; at < i * x.width + end; ++at) {
      const T kept = x.data[at] * scale;
      out[at] = stream.Unit(first + at) < chance ? 0 : kept;
    }
  }
};

// One of a batch of matrices. Its strides say whether it is transposed.
template <class T>
struct StridedMatrix {
  const T* data;
  int64_t batch_stride, row_stride, column_stride;
};

// Many small products. Row i of `out` is row i % rows of product i / rows.
template <class T>
struct MultiplyBatches {
  StridedMatrix<T> x, y;
  int64_t rows, inner;
  Matrix<T> out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const T* const left = x.data + i / rows * x.batch_stride + i % rows * x.row_stride;
    T* const sums = out.row(i);
    for (int64_t j = begin; j < end; ++j) sums[j] = 0;
    for (int64_t k = 0; k < inner; ++k) {
      const T* const right = y.data + i / rows * y.batch_stride + k * y.row_stride;
      const T factor = left[k * x.column_stride];
      for (int64_t j = begin; j < end; ++j) sums[j] += factor * right[j * y.column_stride];
    }
  }
};

// A float goes towards zero, stopping at the integer type's limits, and a NaN gives 0.
template <class To, class From>
SPARSEFLUID_HOST_DEVICE To Converted(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

struct ConvertCells {
  const void* from;
  DType from_type;
  void* to;
  DType to_type;
  int64_t width;

  template <class Use>
  static SPARSEFLUID_HOST_DEVICE void WithZeroOf(DType dtype, Use use) {
    if (dtype == DType::kFloat32) use(float{});
    if (dtype == DType::kFloat64) use(double{});
    if (dtype == DType::kInt32) use(int32_t{});
    if (dtype == DType::kInt64) use(int64_t{});
    if (dtype == DType::kUInt64) use(uint64_t{});
  }

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    WithZeroOf(from_type, [&]<class From>(From) {
      WithZeroOf(to_type, [&]<class To>(To) {
        for (int64_t at = i * width + begin; at < i * width + end; ++at) {
          static_cast<To*>(to)[at] = Converted<To>(static_cast<const From*>(from)[at]);
        }
      });
    });
  }
};

// narrow[i, j] goes to column columns[i, j] of `wide`. A row's columns must differ.
template <class T>
struct ScatterColumns {
  Matrix<const T> narrow;
  const int64_t* columns;
  Matrix<T> wide;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    for (int64_t j = begin; j < end; ++j) {
      wide.row(i)[columns[i * narrow.width + j]] = narrow.row(i)[j];
    }
  }
};

// A matrix for each sample.
template <class T>
struct Stacks {
  const T* data;
  int64_t height, width;
};

// Calls body(first column, count) over [begin, end). A constant count makes a CPU's loop a vector.
template <class Body>
SPARSEFLUID_HOST_DEVICE void ForEachStretch(int64_t begin, int64_t end, Body body) {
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

template <class T>
using CellTask =
    std::variant<DropCells<T>, MultiplyBatches<T>, ConvertCells, ScatterColumns<T>,
                 SumAndSquares<T>, SumAndSquaresGrad<T>, PickFromBags<T>, PickFromBagsGrad<T>>;

}  // namespace sparsefluid::kernels
