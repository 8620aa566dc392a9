// The element types of tensors.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace sparsefluid {

// A bool takes one byte. An array or a file may hold any byte there, and all but 0 are true.
enum class DType : uint8_t { kFloat32, kFloat64, kInt32, kInt64, kUInt64, kBool };
inline constexpr int kDTypeCount = 6;

constexpr bool IsFloat(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat64; }
constexpr bool IsInteger(DType dtype) { return !IsFloat(dtype) && dtype != DType::kBool; }

constexpr int64_t SizeOf(DType dtype) {
  if (dtype == DType::kBool) return 1;
  return dtype == DType::kFloat32 || dtype == DType::kInt32 ? 4 : 8;
}

template <class T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kFloat64;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return DType::kInt32;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return DType::kInt64;
  } else if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else {
    static_assert(std::is_same_v<T, uint64_t>, "tensors do not hold this type");
    return DType::kUInt64;
  }
}

// Names are NumPy's.
std::string ToString(DType dtype);
DType DTypeNamed(std::string_view name);

// Fluid's number for a type, as `dtype` attributes and serialized programs carry it.
int32_t FluidCodeOf(DType dtype);
DType DTypeWithFluidCode(int64_t code);

}  // namespace sparsefluid
