// A batch of matrix products, as the kernels and cuBLAS take it.
#pragma once

#include "paddle/base/precision.h"
#include "paddle/base/views.h"

namespace sparsefluid {

template <class T>
struct Factor {
  Matrix<const T> matrix;  // The first of its batch.
  bool transposed = false;
  bool is_batched = false;  // If so, the others follow it in memory. If not, it serves them all.

  int64_t rows() const { return transposed ? matrix.width : matrix.rows; }
  int64_t columns() const { return transposed ? matrix.rows : matrix.width; }
  int64_t batch_stride() const { return is_batched ? matrix.rows * matrix.width : 0; }
};

// Each of `count` results is scale * x * y. They follow one another at `out`.
template <class T>
struct Products {
  Factor<T> x, y;
  T* out;
  int64_t count = 1;
  T scale = 1;
  Precision precision = Precision::kFloat32;

  int64_t rows() const { return x.rows(); }
  int64_t columns() const { return y.columns(); }
  int64_t depth() const { return x.columns(); }
  // All the results, one above another.
  Matrix<T> results() const { return {out, count * rows(), columns()}; }
};

}  // namespace sparsefluid
