// An array on the host, as files and other libraries have it. Its type may be one that no Tensor
// has, such as float16.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "paddle/tensor/tensor.h"

namespace sparsefluid {

// Bytes for each number of a type that NumPy has that name for: a DType, "float16" or "uint16".
int64_t ItemBytes(std::string_view dtype);

// Copies of it share its memory, which is null where only the type and shape are known.
struct HostArray {
  std::string dtype;
  Dims dims;
  std::shared_ptr<std::byte> memory;

  // Uninitialized.
  static HostArray New(std::string dtype, const Dims& dims);
  // Copies only a tensor that is not on the host.
  static HostArray Of(Tensor tensor);

  // Throws if that overflows.
  int64_t bytes() const;
  ConstRawRows raw_rows() const;
  // For an array of int64.
  Span<const int64_t> numbers() const;
  HostArray SliceRows(int64_t begin, int64_t end) const;
};

using HostArrays = std::map<std::string, HostArray, std::less<>>;

}  // namespace sparsefluid
