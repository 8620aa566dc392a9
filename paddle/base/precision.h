// How exactly float32 matrices are multiplied. Inputs, outputs and sums are float32 at every
// precision, and float64 products are always exact to their own rounding.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "paddle/base/error.h"

namespace sparsefluid {

enum class Precision : uint8_t {
  kFloat32,
  kTf32,      // A GPU may keep 11 bits of each factor. A CPU keeps them all.
  kBFloat16,  // Each factor may be rounded to 8 bits.
};

inline std::string ToString(Precision precision) {
  if (precision == Precision::kFloat32) return "float32";
  return precision == Precision::kTf32 ? "tf32" : "bfloat16";
}

inline Precision PrecisionNamed(std::string_view name) {
  for (const Precision known : {Precision::kFloat32, Precision::kTf32, Precision::kBFloat16}) {
    if (ToString(known) == name) return known;
  }
  Fail("a precision must be \"float32\", \"tf32\" or \"bfloat16\", not \"", name, "\"");
}

}  // namespace sparsefluid
