// Lists of int64 on one place: the keys, slots and positions of a table's bookkeeping.
#pragma once

#include <vector>

#include "paddle/kernels/backend.h"
#include "paddle/tensor/tensor.h"

namespace sparsefluid {

inline Span<const int64_t> Items(const Tensor& list) { return list.span<const int64_t>(); }

// A list on the place `to`. It borrows the items if they are there already.
Tensor ListOn(Place to, Place from, Span<const int64_t> items);

// The place must be the current one, and all arguments on it.
class IndexLists {
 public:
  explicit IndexLists(Place place) : place_(place), kernels_(*kernels::BackendFor(place).table) {}

  const kernels::TableKernels* operator->() const { return &kernels_; }

  // Uninitialized.
  Tensor New(int64_t count) const { return {place_, DType::kInt64, {count}}; }

  Tensor Join(const std::vector<Span<const int64_t>>& lists) const;

  // The positions of [begin, end) that pass, ascending.
  Tensor Where(const kernels::TableTest& test, int64_t begin, int64_t end) const;

  // Item i is values[positions[i]].
  Tensor Take(const int64_t* values, const Tensor& positions) const;
  Tensor Take(const Tensor& values, const Tensor& positions) const {
    return Take(Items(values).data, positions);
  }
  // The reverse: sets out[positions[i]] to values[i].
  void Scatter(const Tensor& values, const Tensor& positions, int64_t* out) const;

  // The items that are in [low, high], in their order.
  Tensor Within(const Tensor& values, int64_t low, int64_t high) const;

  // For values in [0, 2^bits).
  Tensor Order(const Tensor& values, int bits) const;
  Tensor Distinct(const Tensor& values, int bits) const;

  // The top bits of each key's partition hash.
  Tensor HashPrefixes(const Tensor& keys, int bits) const;

 private:
  Place place_;
  const kernels::TableKernels& kernels_;
};

}  // namespace sparsefluid
