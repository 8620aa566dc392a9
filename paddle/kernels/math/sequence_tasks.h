// Tasks over the sequences of a ragged tensor. row_tasks.h and cell_tasks.h say how tasks are run.
#pragma once

#include "paddle/kernels/math/bags.h"
#include "paddle/kernels/math/formulas.h"
#include "paddle/kernels/math/numbers/lanes.h"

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

// Calls use(j, row, value) at least once for each column j of [begin, end), with the row that the
// pooling picks there. The bag may not be empty. The first of equal maxima wins, and so does a NaN.
template <class T, class Use>
SPARSEFLUID_HOST_DEVICE void ForEachPick(Bags bags, Matrix<const T> x, int64_t bag, int64_t begin,
                                         int64_t end, Use use) {
  const int64_t top = bags.offsets[bag], bottom = bags.offsets[bag + 1];
  if (bags.pooling != Pooling::kMax) {
    const int64_t row = bags.pooling == Pooling::kFirst ? top : bottom - 1;
    return ForEachColumn(begin, end, [=](int64_t j) { use(j, row, x.row(row)[j]); });
  }
  if (begin == end) return;
  WithLanesFor<16>(end - begin, [&](auto lanes) {
    InOverlappingSteps<lanes>(begin, end, [&](int64_t first) {
      T most[lanes];
      int64_t best[lanes];
      ForEachLane<lanes>([&](int j) { most[j] = x.row(top)[first + j], best[j] = top; });
      for (int64_t i = top + 1; i < bottom; ++i) {
        ForEachLane<lanes>([&](int j) {
          const T value = x.row(i)[first + j];
          const bool wins = RanksAbove(value, most[j]);
          best[j] = wins ? i : best[j];
          most[j] = wins ? value : most[j];
        });
      }
      ForEachLane<lanes>([&](int j) { use(first + j, best[j], most[j]); });
    });
  });
}

template <class T>
struct PickFromBags {
  Bags bags;
  Matrix<const T> x;
  T if_empty;
  T* out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t bag, int64_t begin, int64_t end) const {
    T* const picked = out + bag * x.width;
    if (bags.offsets[bag] == bags.offsets[bag + 1]) {
      for (int64_t j = begin; j < end; ++j) picked[j] = if_empty;
      return;
    }
    ForEachPick(bags, x, bag, begin, end,
                [=](int64_t j, int64_t /*row*/, T value) { picked[j] = value; });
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
    ForEachPick(bags, x, bag, begin, end, [&](int64_t j, int64_t row, T /*value*/) {
      grads[row * x.width + j] = pooled_grads[bag * x.width + j];
    });
  }
};

// Row i has ones in its first lengths[i] columns, and zeros after them.
template <class T>
struct MarkPrefixes {
  const int64_t* lengths;
  Matrix<T> out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    T* const marks = out.row(i);
    ForEachColumn(begin, end,
                  [=, length = lengths[i]](int64_t j) { marks[j] = j < length ? 1 : 0; });
  }
};

}  // namespace sparsefluid::kernels
