#include "paddle/base/dtype.h"

#include <algorithm>
#include <array>

#include "paddle/base/error.h"

namespace sparsefluid {
namespace {

// Both arrays are indexed by DType.
constexpr std::array<std::string_view, kDTypeCount> kNames = {"float32", "float64", "int32",
                                                              "int64",   "uint64",  "bool"};
constexpr std::array<int32_t, kDTypeCount> kFluidCodes = {5, 6, 2, 3, 38, 0};

}  // namespace

std::string ToString(DType dtype) { return std::string(kNames[static_cast<int>(dtype)]); }

DType DTypeNamed(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) Fail("dtype ", name, " is not supported; use one of ", Join(kNames));
  return static_cast<DType>(found - kNames.begin());
}

int32_t FluidCodeOf(DType dtype) { return kFluidCodes[static_cast<int>(dtype)]; }

DType DTypeWithFluidCode(int64_t code) {
  const auto* found = std::find(kFluidCodes.begin(), kFluidCodes.end(), code);
  if (found == kFluidCodes.end()) {
    Fail("dtype number ", code, " is not supported; ", Join(kNames), " are ", Join(kFluidCodes));
  }
  return static_cast<DType>(found - kFluidCodes.begin());
}

}  // namespace sparsefluid
