// Layer normalization and its gradient, as row folds (row_folds.h).
#pragma once

#include <cmath>

#include "paddle/base/views.h"

namespace sparsefluid::kernels {

// Gives the columns of one row with mean 0 and variance 1.
template <class T>
struct StandardizedRow {
  const T* x;
  T mean, factor;

  template <class Row>
  SPARSEFLUID_HOST_DEVICE static StandardizedRow Of(const Row& row, const T* x, T width,
                                                    T epsilon) {
    const T mean = row.Sum([=](int64_t j) { return x[j]; }) / width;
    const T variance = row.Sum([=](int64_t j) { return (x[j] - mean) * (x[j] - mean); }) / width;
    return {x, mean, 1 / std::sqrt(variance + epsilon)};
  }

  SPARSEFLUID_HOST_DEVICE T operator[](int64_t j) const { return (x[j] - mean) * factor; }
};

template <class T>
struct LayerNorm {
  Matrix<const T> x;
  T epsilon;
  const T* scale;  // Either of these two may be null.
  const T* bias;
  T* out;

  template <class Row>
  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, const Row& row) const {
    const auto standard = StandardizedRow<T>::Of(row, x.row(i), T(x.width), epsilon);
    T* const to = out + i * x.width;
    const T* const times = scale;
    const T* const plus = bias;
    if (times != nullptr && plus != nullptr)
      return row.Write(to, [=](int64_t j) { return standard[j] * times[j] + plus[j]; });
    row.Write(to, [=](int64_t j) { return standard[j]; });
    if (times != nullptr) row.Write(to, [=](int64_t j) { return to[j] * times[j]; });
    if (plus != nullptr) row.Write(to, [=](int64_t j) { return to[j] + plus[j]; });
  }
};

template <class T>
struct LayerNormGrad {
  Matrix<const T> x;
  T epsilon;
  const T* scale;  // May be null.
  const T* out_grads;
  T* grads;
  T* scale_grads;  // Each row's term. May be null.

  template <class Row>
  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, const Row& row) const {
    const auto width = T(x.width);
    const auto standard = StandardizedRow<T>::Of(row, x.row(i), width, epsilon);
    const T* const upstream = out_grads + i * x.width;
    const auto pass_back = [&](auto scaled) {
      const T mean = row.Sum(scaled) / width;
      const T along = row.Sum([=](int64_t j) { return scaled(j) * standard[j]; }) / width;
      row.Write(grads + i * x.width, [=](int64_t j) {
        return (scaled(j) - mean - standard[j] * along) * standard.factor;
      });
    };
    if (scale != nullptr) {
      pass_back([upstream, scale = scale](int64_t j) { return upstream[j] * scale[j]; });
    } else {
      pass_back([upstream](int64_t j) { return upstream[j]; });
    }
    if (scale_grads == nullptr) return;
    row.Write(scale_grads + i * x.width, [=](int64_t j) { return upstream[j] * standard[j]; });
  }
};

}  // namespace sparsefluid::kernels
