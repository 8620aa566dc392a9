// Tasks that copy numbers to another type or to other columns.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "paddle/base/dims.h"
#include "paddle/base/dtype.h"
#include "paddle/base/views.h"

namespace sparsefluid::kernels {

// A bool as it is stored. Reading a byte above 1 as a C++ bool would be undefined.
enum class BoolByte : uint8_t {};

// A float goes towards zero, stopping at the integer type's limits, and a NaN gives 0.
template <class To, class From>
SPARSEFLUID_HOST_DEVICE To Converted(From value) {
  if constexpr (std::is_same_v<From, BoolByte> || std::is_same_v<To, BoolByte>) {
    return static_cast<To>(value != From{} ? 1 : 0);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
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
    if (dtype == DType::kBool) use(BoolByte{});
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

// Fills `out` from the same numbers with their axes in another order. It copies only bits, so it
// serves every type of T's size. A row is a run along the last axis of `out`.
template <class T>
struct PermuteAxes {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

  const Bits* x;
  Bits* out;
  int rank;
  int64_t sizes[Dims::kMaxRank];    // Of `out`.
  int64_t strides[Dims::kMaxRank];  // In `x`, along each axis of `out`.

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    Bits* const to = out + i * sizes[rank - 1];
    const Bits* from = x;
    for (int axis = rank - 2; axis >= 0; i /= sizes[axis--])
      from += i % sizes[axis] * strides[axis];
    const int64_t stride = strides[rank - 1];
    for (int64_t j = begin; j < end; ++j) to[j] = from[j * stride];
  }
};

}  // namespace sparsefluid::kernels
