// Work that is the same on every device, and in which each cell of a matrix stands alone: task(i,
// begin, end) does those columns of row i. DenseKernels::ForEachCell runs them.
#pragma once

#include <limits>
#include <variant>

#include "paddle/base/dtype.h"
#include "paddle/base/random.h"
#include "paddle/kernels/sequence_tasks.h"

namespace sparsefluid::kernels {

// Zeroes some cells and scales the rest. Which ones depends on the seed, the step and the cell.
template <class T>
struct DropCells {
  Matrix<const T> x;
  int64_t seed;
  const int64_t* step;  // Null for 0.
  double chance;
  T scale;
  T* out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const RandomStream stream(seed, step != nullptr ? *step : 0);
    for (int64_t at = i * x.width + begin; at < i * x.width + end; ++at) {
      const T kept = x.data[at] * scale;
      out[at] = stream.Unit(at) < chance ? 0 : kept;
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

template <class T>
using CellTask = std::variant<DropCells<T>, MultiplyBatches<T>, ConvertCells, ScatterColumns<T>,
                              PickFromBags<T>, PickFromBagsGrad<T>>;

}  // namespace sparsefluid::kernels
