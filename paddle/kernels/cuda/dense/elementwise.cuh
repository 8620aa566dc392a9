// Elementwise kernels. A thread takes 16 bytes of the result, and moves them in one instruction
// wherever the addresses allow. The choice is made as it runs, so that a formula has one kernel.
#pragma once

#include "paddle/kernels/cuda/launch.cuh"

namespace sparsefluid::kernels::cuda {

// An operand's Load(first, count) gives its numbers for the results from `first` on, of `count` in
// all. Beyond the end it repeats the first, so that a formula meets nothing that it would not
// anyway.

// Has a number for each result.
template <class T>
struct WholeOperand {
  const T* data;
  bool is_aligned;

  explicit WholeOperand(const T* numbers)
      : data(numbers), is_aligned(AccessWidth().Allow(numbers).is_widest()) {}

  SPARSEFLUID_DEVICE WidePack<T> Load(int64_t first, int64_t count) const {
    WidePack<T> pack;
    if (is_aligned && first + WidePack<T>::kCount <= count)
      return *reinterpret_cast<const WidePack<T>*>(data + first);
    Repeat<WidePack<T>::kCount>(
        [&](int k) { pack.values[k] = data[first + k < count ? first + k : first]; });
    return pack;
  }
};

// May be repeated over the rows or the columns of the results, by a stride of 0.
template <class T>
struct MatrixOperand {
  WholeOperand<T> numbers;
  int64_t columns, row_stride, column_stride;
  bool is_whole;
  bool is_in_packs;  // Each pack of results takes one aligned pack of a row, or one number.

  MatrixOperand(const T* data, int64_t rows, int64_t width, int64_t down, int64_t across)
      : numbers(data),
        columns(width),
        row_stride(down),
        column_stride(across),
        is_whole(across == 1 && (rows == 1 || down == width)),
        is_in_packs(width % WidePack<T>::kCount == 0 && (across == 0 || numbers.is_aligned)) {}

  SPARSEFLUID_DEVICE WidePack<T> Load(int64_t first, int64_t count) const {
    if (is_whole) return numbers.Load(first, count);
    const int64_t row = first < columns ? 0 : first / columns;
    int64_t column = first - row * columns;
    const T* start = numbers.data + row * row_stride;
    WidePack<T> pack{};
    if (is_in_packs) {
      if (column_stride == 1) return *reinterpret_cast<const WidePack<T>*>(start + column);
      for (T& value : pack.values) value = *start;
      return pack;
    }
    Repeat<WidePack<T>::kCount>([&](int k) {
      pack.values[k] = k == 0 || first + k < count ? start[column * column_stride] : pack.values[0];
      if (++column < columns) return;
      column = 0;
      start += row_stride;
    });
    return pack;
  }
};

template <class T, class Formula>
struct ElementwiseResults {
  using Results = WidePack<T>;

  T* out;
  int64_t count;
  Formula formula;
  bool is_aligned = AccessWidth().Allow(out).is_widest();

  template <class... Packs>
  SPARSEFLUID_DEVICE void Set(int64_t first, const Packs&... packs) const {
    Results results;
    Repeat<Results::kCount>([&](int k) { results.values[k] = formula(packs.values[k]...); });
    if (is_aligned && first + Results::kCount <= count) {
      *reinterpret_cast<Results*>(out + first) = results;
      return;
    }
    Repeat<Results::kCount>([&](int k) {
      if (first + k < count) out[first + k] = results.values[k];
    });
  }
};

// These set each of `out` to the formula of the operands' numbers. `out` may be a whole operand.
template <class T, class Formula, class X>
void SetEach(T* out, int64_t count, Formula formula, X x) {
  const ElementwiseResults<T, Formula> results{out, count, formula};
  Launch(CeilDiv(count, WidePack<T>::kCount), [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t first = thread * WidePack<T>::kCount;
    results.Set(first, x.Load(first, count));
  });
}

template <class T, class Formula, class X, class Y>
void SetEach(T* out, int64_t count, Formula formula, X x, Y y) {
  const ElementwiseResults<T, Formula> results{out, count, formula};
  Launch(CeilDiv(count, WidePack<T>::kCount), [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t first = thread * WidePack<T>::kCount;
    results.Set(first, x.Load(first, count), y.Load(first, count));
  });
}

}  // namespace sparsefluid::kernels::cuda
