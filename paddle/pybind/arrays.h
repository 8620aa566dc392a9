// Tensors to and from other libraries' arrays, without copies.
#pragma once

#include <nanobind/ndarray.h>

#include "paddle/pybind/bindings.h"
#include "paddle/tensor/tensor.h"

namespace sparsefluid::pybind {

// From anything with DLPack or the buffer protocol. Copies only an array that has gaps.
Tensor BorrowArray(nb::handle given);

// A tensor on a GPU is copied to the host first.
nb::object ToNumpy(const Tensor& tensor);

// An object with `__dlpack__`, on the tensor's own place.
nb::object ToDLPack(const Tensor& tensor);

}  // namespace sparsefluid::pybind
