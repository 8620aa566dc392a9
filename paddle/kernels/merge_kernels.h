// Kernels that add up the rows which share an id. All add in the same order, which depends only on
// the order of the rows: not on threads, nor on the other ids present.
#pragma once

#include <algorithm>

#include "paddle/kernels/math/bags.h"
#include "paddle/kernels/math/update_rules.h"

namespace sparsefluid::kernels {

// Row i of `values` belongs to ids[i]. With bags, row b belongs to every id in bag b, with no
// scaling for a mean.
template <class T>
struct SparseRows {
  Span<const int64_t> ids;
  const T* values;
  Bags bags = {};
  const T* weights = nullptr;  // For UpdateRows alone: perhaps a factor for each id's row.
  bool are_all_rows =
      false;  // A promise that UpdateRows has no id to skip, unless its gate is tripped.
};

// Lists of rows of one width, taken one after another. The list of lists is on the host.
template <class T>
using SparseParts = Span<const SparseRows<T>>;

template <class T>
int64_t CountRows(SparseParts<T> parts) {
  int64_t count = 0;
  for (const SparseRows<T>& part : parts) count += part.ids.size;
  return count;
}

template <class T>
bool HasWeights(SparseParts<T> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [](auto& part) { return part.weights != nullptr; });
}

// A row and its factor.
template <class T>
struct Term {
  const T* row;
  T weight;
};

template <class T>
SPARSEFLUID_HOST_DEVICE Term<T> TermOf(const SparseRows<T>& part, int64_t i, int64_t bag,
                                       int64_t width) {
  return {part.values + bag * width, part.weights != nullptr ? part.weights[i] : 1};
}

template <class T>
class MergeKernels {
 public:
  virtual ~MergeKernels() = default;

  // Writes the distinct ids, ascending, with their sums, and returns how many there are. The
  // outputs must have room for every input row. Waits on CUDA.
  virtual int64_t Merge(SparseParts<T> parts, int64_t* ids, Matrix<T> sums) const = 0;

  // Sets each row of `sums` to the sum of the rows whose id is its number. Other ids are skipped.
  virtual void SumByRow(SparseParts<T> parts, Matrix<T> sums) const = 0;

  // Applies `rule` once to each row of `target` that is named, with the sum of its gradients.
  // An id that is not a row of `target` is skipped.
  virtual void UpdateRows(SparseParts<T> gradient, const UpdateRule<T>& rule,
                          const UpdateTarget<T>& target) const = 0;
};

}  // namespace sparsefluid::kernels
