// NumPy's arrays of one or two dimensions, with no copy in either direction.
#pragma once

#include <vector>

#include "paddle/pybind/arrays.h"

namespace sparsefluid::pybind {

template <class T>
using List = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <class T>
using Rows = nb::ndarray<const T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
template <class T>
using Result = nb::ndarray<nb::numpy, T>;

template <class T>
Span<const T> View(const List<T>& list) {
  return {list.data(), static_cast<int64_t>(list.size())};
}

template <class T>
Matrix<const T> MatrixOf(const Rows<T>& rows) {
  return {rows.data(), static_cast<int64_t>(rows.shape(0)), static_cast<int64_t>(rows.shape(1))};
}

// The array has two dimensions if there are several columns.
template <class T>
Result<T> HandOver(std::vector<T> values, size_t columns = 1) {
  auto* const kept = new std::vector<T>(std::move(values));
  const nb::capsule owner(kept, [](void* p) noexcept { delete static_cast<std::vector<T>*>(p); });
  const size_t shape[] = {kept->size() / columns, columns};
  return Result<T>(kept->data(), columns > 1 ? 2 : 1, shape, owner);
}

}  // namespace sparsefluid::pybind
