// A dense, row-major array on some place. Copies of a Tensor share its memory, and by convention
// only the code that allocated it, or has called MakeExclusive, writes to it.
#pragma once

#include <memory>
#include <vector>

#include "paddle/base/dims.h"
#include "paddle/base/dtype.h"
#include "paddle/base/error.h"
#include "paddle/base/views.h"
#include "paddle/platform/memory/allocator.h"
#include "paddle/platform/place.h"

namespace sparsefluid {

class Tensor {
 public:
  // Without memory: `defined()` is false.
  Tensor() = default;
  // Uninitialized.
  Tensor(Place place, DType dtype, const Dims& dims);
  static Tensor Zeros(Place place, DType dtype, const Dims& dims);
  // As after ReleaseMemory.
  static Tensor ShapeOnly(DType dtype, const Dims& dims);

  // Reads someone else's memory, which `owner` keeps alive and the library never writes.
  static Tensor Borrow(std::shared_ptr<void> owner, const void* data, Place place, DType dtype,
                       const Dims& dims);

  template <class T>
  static Tensor FromVector(const std::vector<T>& values, const Dims& dims) {
    Require(dims.numel() == std::ssize(values), values.size(), " values do not fill shape ", dims);
    return Borrow(nullptr, values.data(), CPUPlace(), DTypeOf<T>(), dims).CopyTo(CPUPlace());
  }
  template <class T>
  static Tensor FromVector(const std::vector<T>& values) {
    return FromVector(values, {std::ssize(values)});
  }
  template <class T>
  std::vector<T> ToVector() const {
    std::vector<T> values(numel());
    CopyBytes(CPUPlace(), values.data(), place_, data<T>(), bytes());
    return values;
  }

  bool defined() const { return memory_ != nullptr; }
  bool borrowed() const { return borrowed_; }
  Place place() const { return place_; }
  DType dtype() const { return dtype_; }
  const Dims& dims() const { return dims_; }
  int64_t numel() const { return numel_; }
  int64_t bytes() const { return numel_ * SizeOf(dtype_); }

  // Views of the place's memory. A matrix's rows span the first `row_dims` dimensions.
  std::byte* raw() const { return memory_.get(); }
  template <class T>
  T* data() const {
    Require(dtype_ == DTypeOf<std::remove_const_t<T>>(), "a tensor of ", dtype_, " was read as ",
            DTypeOf<std::remove_const_t<T>>());
    return reinterpret_cast<T*>(raw());
  }
  template <class T>
  Span<T> span() const {
    return {data<T>(), numel_};
  }
  template <class T>
  Matrix<T> matrix(int row_dims = 1) const {
    return {data<T>(), dims_.Product(0, row_dims), dims_.Product(row_dims, dims_.rank())};
  }
  RawRows raw_rows(int row_dims = 1) const;

  // These share the memory.
  Tensor Reshaped(const Dims& dims) const;
  Tensor Reinterpreted(DType same_size) const;
  Tensor SliceRows(int64_t begin, int64_t end) const;

  Tensor CopyTo(Place place) const;
  bool IsOn(Place place) const { return !defined() || place == place_; }
  void MoveTo(Place place) {
    if (!IsOn(place)) *this = CopyTo(place);
  }

  bool SharesMemoryWith(const Tensor& other) const;
  bool is_sole_owner() const { return memory_.use_count() == 1; }

  // Makes writing safe, by copying first if anyone else could see it.
  void MakeExclusive();

  // Lets go of the memory, but remembers the type and shape.
  void ReleaseMemory() { memory_.reset(); }

 private:
  std::shared_ptr<std::byte> memory_;
  Dims dims_;
  int64_t numel_ = 0;
  Place place_;
  DType dtype_ = DType::kFloat32;
  bool borrowed_ = false;
};

}  // namespace sparsefluid
