// Tasks that draw random numbers: initial values, and dropout.
#pragma once

#include "paddle/base/random.h"
#include "paddle/base/views.h"

namespace sparsefluid::kernels {

// Draws each row as if its number, counted from `first_row`, were its key.
template <class T, class Distribution>
struct DrawRows {
  Distribution distribution;
  Matrix<T> out;
  int64_t first_row;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const RandomStream stream(distribution.seed, static_cast<uint64_t>(first_row) + i);
    for (int64_t j = 0; j < out.width; ++j)
      out.row(i)[j] = distribution.template Draw<T>(stream, j);
  }
};

// Draws each cell by the seed, the step and the cell's number.
template <class T, class Distribution>
struct DrawCells {
  static constexpr bool kIsFlat = true;

  Distribution distribution;
  const int64_t* step;    // Null for 0.
  const int64_t* offset;  // The number of the first cell. Null for 0.
  Matrix<T> out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const RandomStream stream(distribution.seed, step != nullptr ? *step : 0);
    const int64_t first = offset != nullptr ? *offset : 0;
    for (int64_t at = i * out.width + begin; at < i * out.width + end; ++at)
      out.data[at] = distribution.template Draw<T>(stream, first + at);
  }
};

// Zeroes some cells and scales the rest. Which ones depends on the seed, the step and the cell.
template <class T>
struct DropCells {
  static constexpr bool kIsFlat = true;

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

}  // namespace sparsefluid::kernels
