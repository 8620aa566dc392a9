// Views of memory that someone else owns, on the host or on a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "paddle/base/host_device.h"

namespace sparsefluid {

template <class T>
struct Span {
  T* data = nullptr;
  int64_t size = 0;

  SPARSEFLUID_HOST_DEVICE T& operator[](int64_t i) const { return data[i]; }
  T* begin() const { return data; }
  T* end() const { return data + size; }
  Span Slice(int64_t first, int64_t last) const { return {data + first, last - first}; }
  template <class Const, class = std::enable_if_t<std::is_same_v<Const, const T>>>
  operator Span<Const>() const {
    return {data, size};
  }
};

template <class T>
Span<T> JustOne(T& item) {
  return {&item, 1};
}

template <class Container>
auto SpanOf(Container& items) {
  using Item = std::remove_pointer_t<decltype(items.data())>;
  return Span<Item>{items.data(), static_cast<int64_t>(items.size())};
}

// Row-major, with no gap between rows.
template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t width = 0;

  SPARSEFLUID_HOST_DEVICE T* row(int64_t i) const { return data + i * width; }
  Span<T> flat() const { return {data, rows * width}; }
  template <class Const, class = std::enable_if_t<std::is_same_v<Const, const T>>>
  operator Matrix<Const>() const {
    return {data, rows, width};
  }
};

// For kernels that only move rows. The width is in bytes: a multiple of four, except in RowKernels.
using RawRows = Matrix<std::byte>;
using ConstRawRows = Matrix<const std::byte>;

template <class T>
auto AsRaw(Matrix<T> rows) {
  using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
  return Matrix<Byte>{reinterpret_cast<Byte*>(rows.data), rows.rows,
                      rows.width * int64_t{sizeof(T)}};
}

template <class T>
Matrix<T> AsTyped(RawRows rows) {
  return {reinterpret_cast<T*>(rows.data), rows.rows, rows.width / int64_t{sizeof(T)}};
}

SPARSEFLUID_HOST_DEVICE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
SPARSEFLUID_HOST_DEVICE constexpr int64_t RoundUp(int64_t size, int64_t step) {
  return CeilDiv(size, step) * step;
}

}  // namespace sparsefluid
