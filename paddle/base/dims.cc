#include "paddle/base/dims.h"

#include "paddle/base/error.h"

namespace sparsefluid {

Dims Dims::With(int axis, int64_t size) const {
  Dims changed = *this;
  changed[axis] = size;
  return changed;
}

int64_t Dims::Product(int first, int last) const {
  int64_t product = 1;
  for (int axis = first; axis < last; ++axis) {
    if (sizes_[axis] == kUnknown) return kUnknown;
    Require(!__builtin_mul_overflow(product, sizes_[axis], &product), "shape ", *this,
            " has too many elements");
  }
  return product;
}

int Dims::Axis(int64_t axis) const {
  Require(axis >= -rank_ && axis < rank_, "shape ", *this, " has no axis ", axis);
  return static_cast<int>(axis < 0 ? axis + rank_ : axis);
}

void Dims::RefuseToAppend(int64_t size) const {
  Require(size >= kUnknown, "a shape cannot have the size ", size);
  Fail("a shape has at most ", kMaxRank, " dimensions");
}

std::string ToString(const Dims& dims) { return Str("[", Join(dims), "]"); }

}  // namespace sparsefluid
