#include "paddle/tensor/tensor.h"

#include <utility>

#include "paddle/platform/gpu.h"

namespace sparsefluid {
namespace {

int64_t CountElements(const Dims& dims) {
  const int64_t numel = dims.numel();
  Require(dims.rank() > 0 && numel != kUnknown, "a tensor needs a full shape, not ", dims);
  Require(numel < INT64_MAX / 8, "shape ", dims, " has too many elements");
  return numel;
}

}  // namespace

Tensor::Tensor(Place place, DType dtype, const Dims& dims)
    : dims_(dims), numel_(CountElements(dims)), place_(place), dtype_(dtype) {
  memory_ = Allocate(place, bytes());
}

Tensor Tensor::Zeros(Place place, DType dtype, const Dims& dims) {
  Tensor zeros(place, dtype, dims);
  SetBytes(place, zeros.raw(), 0, zeros.bytes());
  return zeros;
}

Tensor Tensor::ShapeOnly(DType dtype, const Dims& dims) {
  Tensor tensor;
  tensor.numel_ = CountElements(dims);
  tensor.dims_ = dims;
  tensor.dtype_ = dtype;
  return tensor;
}

Tensor Tensor::Borrow(std::shared_ptr<void> owner, const void* data, Place place, DType dtype,
                      const Dims& dims) {
  Tensor tensor = ShapeOnly(dtype, dims);
  if (tensor.numel_ == 0) return {place, dtype, dims};  // Its pointer may be null.
  tensor.memory_ = {std::move(owner), static_cast<std::byte*>(const_cast<void*>(data))};
  tensor.place_ = place;
  tensor.borrowed_ = true;
  const bool aligned = reinterpret_cast<intptr_t>(data) % SizeOf(dtype) == 0;
  return aligned ? tensor : tensor.CopyTo(place);
}

RawRows Tensor::raw_rows(int row_dims) const {
  return {raw(), dims_.Product(0, row_dims),
          dims_.Product(row_dims, dims_.rank()) * SizeOf(dtype_)};
}

Tensor Tensor::Reshaped(const Dims& dims) const {
  Require(CountElements(dims) == numel_, "shape ", dims_, " cannot become ", dims);
  Tensor reshaped = *this;
  reshaped.dims_ = dims;
  return reshaped;
}

Tensor Tensor::Reinterpreted(DType same_size) const {
  Require(SizeOf(same_size) == SizeOf(dtype_), dtype_, " cannot be read as ", same_size);
  Tensor reinterpreted = *this;
  reinterpreted.dtype_ = same_size;
  return reinterpreted;
}

Tensor Tensor::SliceRows(int64_t begin, int64_t end) const {
  Require(defined() && 0 <= begin && begin <= end && end <= dims_[0], "shape ", dims_,
          " has no rows ", begin, " to ", end);
  Tensor slice = *this;
  if (begin > 0) slice.memory_ = {memory_, raw_rows().row(begin)};
  slice.dims_[0] = end - begin;
  slice.numel_ = slice.dims_.numel();
  return slice;
}

Tensor Tensor::CopyTo(Place place) const {
  if (!defined()) return *this;
  Tensor copy(place, dtype_, dims_);
  CopyBytes(place, copy.raw(), place_, raw(), bytes());
  if (borrowed_ && !place_.is_cpu()) {  // Its owner may reuse it on any stream, once we let go.
    const PlaceGuard guard(place_);
    gpu::Wait();
  }
  return copy;
}

bool Tensor::SharesMemoryWith(const Tensor& other) const {
  return defined() && !memory_.owner_before(other.memory_) && !other.memory_.owner_before(memory_);
}

void Tensor::MakeExclusive() {
  if (borrowed_ || (defined() && memory_.use_count() != 1)) {
    *this = CopyTo(place_);
    return;
  }
  // use_count() is a relaxed load. Changing the count orders our writes after the last sharer's
  // reads.
  [[maybe_unused]] const std::shared_ptr<std::byte> synchronizing = memory_;
}

}  // namespace sparsefluid
