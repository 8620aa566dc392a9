#include "paddle/tensor/index_lists.h"

namespace sparsefluid {
namespace {

template <class T>
auto AsColumn(T* values) {
  return AsRaw(Matrix<T>{values, 0, 1});
}

}  // namespace

Tensor ListOn(Place to, Place from, Span<const int64_t> items) {
  if (items.size == 0) return {to, DType::kInt64, {0}};
  Tensor list = Tensor::Borrow(nullptr, items.data, from, DType::kInt64, {items.size});
  list.MoveTo(to);
  return list;
}

Tensor IndexLists::Join(const std::vector<Span<const int64_t>>& lists) const {
  int64_t count = 0;
  for (const Span<const int64_t> list : lists) count += list.size;
  Tensor joined = New(count);
  kernels::BackendFor(place_).rows->JoinIds(SpanOf(lists), {}, joined.data<int64_t>());
  return joined;
}

Tensor IndexLists::Where(const kernels::TableTest& test, int64_t begin, int64_t end) const {
  Tensor positions;
  kernels_.Select(test, begin, end, [&](int64_t count) {
    positions = New(count);
    return positions.data<int64_t>();
  });
  return positions;
}

Tensor IndexLists::Take(const int64_t* values, const Tensor& positions) const {
  Tensor taken = New(positions.numel());
  kernels_.CopyRows(AsColumn(values), Items(positions).data, AsColumn(taken.data<int64_t>()),
                    nullptr, taken.numel());
  return taken;
}

void IndexLists::Scatter(const Tensor& values, const Tensor& positions, int64_t* out) const {
  kernels_.CopyRows(AsColumn(Items(values).data), nullptr, AsColumn(out), Items(positions).data,
                    values.numel());
}

Tensor IndexLists::Within(const Tensor& values, int64_t low, int64_t high) const {
  return Take(values,
              Where(kernels::IsBetween<int64_t>{Items(values).data, low, high}, 0, values.numel()));
}

Tensor IndexLists::Order(const Tensor& values, int bits) const {
  Tensor positions = New(values.numel());
  kernels_.Order(Items(values), bits, positions.data<int64_t>());
  return positions;
}

Tensor IndexLists::Distinct(const Tensor& values, int bits) const {
  const Tensor sorted = Take(values, Order(values, bits));
  return Take(sorted, Where(kernels::DiffersFromPrevious{Items(sorted).data}, 0, sorted.numel()));
}

Tensor IndexLists::HashPrefixes(const Tensor& keys, int bits) const {
  Tensor prefixes = New(keys.numel());
  kernels_.ForEach(kernels::HashPrefixes{Items(keys).data, bits, prefixes.data<int64_t>()},
                   keys.numel(), sizeof(int64_t));
  return prefixes;
}

}  // namespace sparsefluid
