// What a server computes, a few rows at a time. These are for the CPU alone: they run on the
// calling thread, allocate nothing, and give a row the same bits whatever rows are beside it.
#pragma once

#include "paddle/base/views.h"

namespace sparsefluid::kernels {

// How a compact model stores a row. With kInt8, a float32 scale precedes the numbers.
enum class RowType : uint8_t { kFloat32, kFloat16, kInt8 };

class ScoringKernels {
 public:
  static constexpr int64_t kColumnStep = 16;

  virtual ~ScoringKernels() = default;

  // Writes `width` numbers to the start of each row of `out`. A null row gives zeros.
  virtual void Decode(RowType type, const std::byte* const* rows, int64_t width,
                      Matrix<float> out) const = 0;

  // Adds each row to `sums`, and its squares to `squares`.
  virtual void AddUp(Matrix<const float> rows, float* sums, float* squares) const = 0;

  // The start of each row of `in`, times `weights`, whose width is a multiple of kColumnStep.
  virtual void Multiply(Matrix<const float> in, Matrix<const float> weights, float* out) const = 0;
};

}  // namespace sparsefluid::kernels
