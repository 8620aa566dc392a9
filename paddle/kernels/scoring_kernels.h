// Reads a compact model's rows. It is for the CPU alone, and runs on the calling thread.
#pragma once

#include "paddle/base/views.h"

namespace sparsefluid::kernels {

// How a compact model stores a row. With kInt8, a float32 scale precedes the numbers.
enum class RowType : uint8_t { kFloat32, kFloat16, kInt8 };

class ScoringKernels {
 public:
  virtual ~ScoringKernels() = default;

  // Writes `width` numbers to the start of each row of `out`.
  virtual void Decode(RowType type, const std::byte* const* rows, int64_t width,
                      Matrix<float> out) const = 0;
};

}  // namespace sparsefluid::kernels
