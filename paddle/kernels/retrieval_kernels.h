// The kernels that train and serve retrieval models. Views are in the place's own memory.
#pragma once

#include <variant>

#include "paddle/kernels/math/retrieval/best_items.h"
#include "paddle/kernels/math/retrieval/count_tree.h"
#include "paddle/kernels/math/retrieval/sampled_softmax.h"

namespace sparsefluid::kernels {

template <class T>
using RetrievalTask =
    std::variant<ListMatches<T>, WeighRows, SumGroups, DrawFromTree, LogExpectedCounts<T>>;

template <class T>
class RetrievalKernels {
 public:
  virtual ~RetrievalKernels() = default;

  // Sets the losses and all slopes. There must be a positive for each query.
  virtual void Run(const SampledSoftmax<T>& softmax) const = 0;
  virtual void Run(const SampledSoftmaxGrad<T>& gradient) const = 0;

  // Offers every item to every query. A score's terms are added in the order of the columns, so its
  // bits depend on nothing but the two rows. There must be a query, and an item.
  virtual void Run(const Search<T>& search) const = 0;

  // Runs task(i) for i in [0, count), each of which costs about as much as reading `bytes_each`.
  virtual void ForEach(const RetrievalTask<T>& task, int64_t count, int64_t bytes_each) const = 0;
};

}  // namespace sparsefluid::kernels
