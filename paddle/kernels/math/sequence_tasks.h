// Tasks over the sequences of a ragged tensor. row_tasks.h and cell_tasks.h say how tasks are run.
#pragma once

#include "paddle/kernels/math/bags.h"
#include "paddle/kernels/math/formulas.h"

namespace sparsefluid::kernels {

// For row i and each offset l of its window: the row at that offset, or kNoSlot outside the
// sequence. `backward` asks the reverse: which of those [rows, length] entries has row i there.
struct ListWindows {
  Bags bags;
  int64_t start;
  bool backward;
  Matrix<int64_t> out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t bag = bags.BagOf(i);
    for (int64_t l = 0; l < out.width; ++l) {
      const int64_t row = backward ? i - start - l : i + start + l;
      const bool inside = bags.offsets[bag] <= row && row < bags.offsets[bag + 1];
      out.row(i)[l] = inside ? (backward ? row * out.width + l : row) : kNoSlot;
    }
  }
};

// Of a bag that is not empty: the row that its pooling picks in column j. The first of equal maxima
// wins, and so does a NaN.
template <class T>
SPARSEFLUID_HOST_DEVICE int64_t PickedRow(Bags bags, Matrix<const T> x, int64_t bag, int64_t j) {
  int64_t best = bags.offsets[bag];
  const int64_t end = bags.offsets[bag + 1];
  if (bags.pooling != Pooling::kMax) return bags.pooling == Pooling::kFirst ? best : end - 1;
  T most = x.row(best)[j];
  for (int64_t i = best + 1; i < end; ++i) {
    const bool wins = RanksAbove(x.row(i)[j], most);
    best = wins ? i : best;
    most = wins ? x.row(i)[j] : most;
  }
  return best;
}

template <class T>
struct PickFromBags {
  Bags bags;
  Matrix<const T> x;
  T if_empty;
  T* out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t bag, int64_t begin, int64_t end) const {
    const bool is_empty = bags.offsets[bag] == bags.offsets[bag + 1];
    for (int64_t j = begin; j < end; ++j) {
      out[bag * x.width + j] = is_empty ? if_empty : x.row(PickedRow(bags, x, bag, j))[j];
    }
  }
};

// Writes only the picked entries of `grads`.
template <class T>
struct PickFromBagsGrad {
  Bags bags;
  Matrix<const T> x;
  const T* pooled_grads;
  T* grads;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t bag, int64_t begin, int64_t end) const {
    if (bags.offsets[bag] == bags.offsets[bag + 1]) return;
    for (int64_t j = begin; j < end; ++j) {
      grads[PickedRow(bags, x, bag, j) * x.width + j] = pooled_grads[bag * x.width + j];
    }
  }
};

// Row i has ones in its first lengths[i] columns, and zeros after them.
template <class T>
struct MarkPrefixes {
  const int64_t* lengths;
  Matrix<T> out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    for (int64_t j = begin; j < end; ++j) out.row(i)[j] = j < lengths[i] ? 1 : 0;
  }
};

}  // namespace sparsefluid::kernels
