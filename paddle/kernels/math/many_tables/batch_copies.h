// Copies that bring a caller's ids, offsets and rows into the form that the other kernels read.
#pragma once

#include "paddle/kernels/math/bags.h"
#include "paddle/kernels/math/fault.h"

namespace sparsefluid::kernels {

// A list of int64, or of int32.
struct GivenIntegers {
  const void* data = nullptr;
  int64_t size = 0;
  bool is_narrow = false;

  SPARSEFLUID_HOST_DEVICE int64_t operator[](int64_t i) const {
    return is_narrow ? static_cast<const int32_t*>(data)[i] : static_cast<const int64_t*>(data)[i];
  }
  GivenIntegers Slice(int64_t first, int64_t last) const {
    return {static_cast<const std::byte*>(data) + first * (is_narrow ? 4 : 8), last - first,
            is_narrow};
  }
};

struct IdCopy {
  GivenIntegers from;
  int64_t* to;           // Null if the ids are only to be checked.
  Padding blanked = {};  // It becomes kNoSlot.
  // If the sink has a cell, it is told of any other id outside [0, limit), at the position
  // `first + i`.
  FaultSink sink = {};
  int64_t limit = 0;
  int64_t first = 0;

  SPARSEFLUID_HOST_DEVICE bool IsOutside(int64_t id) const {
    return !InRange(id, limit) & !blanked.Is(id);
  }
  SPARSEFLUID_HOST_DEVICE int64_t Copied(int64_t id) const { return blanked.Is(id) ? kNoSlot : id; }
};

// Where bags start among some keys, as PyTorch gives it.
struct GivenOffsets {
  GivenIntegers starts;  // Perhaps with the end of the last bag. With none, the bags are equal.
  int64_t base = 0;      // What the first of them must be.
  int64_t bags = 0;
  int64_t keys = 0;

  // For `bag` in [0, bags].
  SPARSEFLUID_HOST_DEVICE int64_t operator[](int64_t bag) const {
    if (bag < starts.size) return static_cast<int64_t>(starts[bag] - static_cast<uint64_t>(base));
    return bags > 0 ? (starts.size > 0 ? keys : bag * (keys / bags)) : 0;
  }
  SPARSEFLUID_HOST_DEVICE bool IsWrongAt(int64_t bag) const {
    const int64_t start = (*this)[bag];
    return start > keys || (bag == 0 ? start != 0 : start < (*this)[bag - 1]);
  }
};

struct OffsetCopy {
  GivenOffsets from;
  int64_t* to;  // Gets each bag's start, and the end of the last.
};

struct BagSizes {
  bool are_valid;   // Whether the offsets start at 0, never fall, and stay within the keys.
  int64_t keys;     // In all the bags.
  int64_t longest;  // As in Bags.
};

template <class T>
struct RowCopy {
  const T* from;   // If it is `to.data`, the rows are only checked.
  int64_t stride;  // From one of its rows to the next, in numbers.
  Matrix<T> to;
  Bags bags = {};  // If pooled, row b is the gradient of bag b, and is scaled as its sum was.

  SPARSEFLUID_HOST_DEVICE T FactorOf(int64_t row) const {
    return bags.pooled() ? bags.Weight<T>(row) : 1;
  }
};

}  // namespace sparsefluid::kernels
