#include "paddle/tensor/host_array.h"

namespace sparsefluid {

int64_t ItemBytes(std::string_view dtype) {
  return dtype == "float16" || dtype == "uint16" ? 2 : SizeOf(DTypeNamed(dtype));
}

HostArray HostArray::New(std::string dtype, const Dims& dims) {
  HostArray array{std::move(dtype), dims, nullptr};
  array.memory = Allocate(CPUPlace(), array.bytes());
  return array;
}

HostArray HostArray::Of(Tensor tensor) {
  tensor.MoveTo(CPUPlace());
  return {
      ToString(tensor.dtype()), tensor.dims(), {std::make_shared<Tensor>(tensor), tensor.raw()}};
}

int64_t HostArray::bytes() const { return Dims{dims.numel(), ItemBytes(dtype)}.numel(); }

ConstRawRows HostArray::raw_rows() const {
  return {memory.get(), dims[0], dims.row_size() * ItemBytes(dtype)};
}

Span<const int64_t> HostArray::numbers() const {
  return {reinterpret_cast<const int64_t*>(memory.get()), dims.numel()};
}

HostArray HostArray::SliceRows(int64_t begin, int64_t end) const {
  return {dtype, dims.With(0, end - begin), {memory, memory.get() + begin * raw_rows().width}};
}

}  // namespace sparsefluid
