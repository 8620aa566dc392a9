#include "paddle/kernels/retrieval_kernels.h"

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cpu/retrieval/search.h"
#include "paddle/kernels/cpu/vectors.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::kernels::cpu {
namespace {

// Folds a list in the lanes of a vector, which the compiler would not dare to.
template <class T, class Fold>
T FoldInLanes(const T* list, int64_t count, T start, Fold fold) {
  Vector<T> lanes = InEveryLane(start);
  int64_t j = 0;
  for (; j + kLanes<T> <= count; j += kLanes<T>) lanes = fold(lanes, Load<kLanes<T>>(list + j));
  for (int lane = 0; lane < kLanes<T>; ++lane) start = fold(start, T{lanes[lane]});
  for (; j < count; ++j) start = fold(start, list[j]);
  return start;
}

template <class T>
T InnerProduct(const T* x, const T* y, int64_t count) {
  Vector<T> lanes = {};
  int64_t j = 0;
  for (; j + kLanes<T> <= count; j += kLanes<T>)
    lanes = MultiplyAdd(Load<kLanes<T>>(x + j), Load<kLanes<T>>(y + j), lanes);
  T sum = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane) sum += lanes[lane];
  for (; j < count; ++j) sum += x[j] * y[j];
  return sum;
}

// The query's row of negatives stays in the cache from one loop to the next.
template <class T>
void SoftmaxOfQuery(const SampledSoftmax<T> softmax, int64_t i) {
  using Softmax = SampledSoftmax<T>;
  const int64_t width = softmax.queries.width;
  const int64_t count = softmax.negative_slopes.width;
  T* const row = softmax.negative_slopes.row(i);
  for (int64_t j = 0; j < count; ++j)
    row[j] = softmax.Logit(row[j], softmax.negative_log_counts, j);

  const int64_t positives = softmax.positive_ids.width;
  for (int64_t at = i * positives; at < (i + 1) * positives; ++at) {
    softmax.positive_slopes.data[at] =
        InnerProduct(softmax.queries.row(i), softmax.positives + at * width, width);
    const int64_t id = softmax.positive_ids.data[at];
    for (int64_t j = 0; j < count; ++j)
      row[j] = softmax.negative_ids[j] == id ? Softmax::kLeftOut : row[j];
  }

  const T shift = FiniteOrZero{}(FoldInLanes(row, count, Softmax::kLeftOut, Larger{}));
  for (int64_t j = 0; j < count; ++j) row[j] = Softmax::Odds(row[j], shift);
  const T factor = softmax.FinishQuery(i, shift, FoldInLanes(row, count, T{0}, Add{}));
  for (int64_t j = 0; j < count; ++j) row[j] *= factor;
}

template <class Body>
void ForEachIndex(int64_t count, int64_t bytes_each, const Body& shared_body) {
  ParallelFor(count, PieceFor(bytes_each), [&](int64_t begin, int64_t end) {
    const Body body = shared_body;  // A private copy cannot alias what the loop writes.
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

template <class T>
class CpuRetrievalKernels final : public RetrievalKernels<T> {
 public:
  void Run(const SampledSoftmax<T>& softmax) const override {
    const int64_t numbers =
        softmax.negative_slopes.width + softmax.positive_ids.width * softmax.queries.width;
    ForEachIndex(softmax.queries.rows, numbers * sizeof(T),
                 [=](int64_t i) { SoftmaxOfQuery(softmax, i); });
  }

  void Run(const SampledSoftmaxGrad<T>& gradient) const override {
    const int64_t width = gradient.queries.width;
    ForEachIndex(gradient.queries.rows, (gradient.positive_slopes.width + 1) * width * sizeof(T),
                 [=](int64_t i) { gradient(i, 0, width); });
  }

  void Run(const Search<T>& search) const override { SearchInTiles(search); }

  void ForEach(const RetrievalTask<T>& task, int64_t count, int64_t bytes_each) const override {
    std::visit([&](const auto& body) { ForEachIndex(count, bytes_each, body); }, task);
  }
};

}  // namespace

template <class T>
const RetrievalKernels<T>* TheRetrievalKernels() {
  static const auto* const kernels = new CpuRetrievalKernels<T>;
  return kernels;
}
template const RetrievalKernels<float>* TheRetrievalKernels();
template const RetrievalKernels<double>* TheRetrievalKernels();

}  // namespace sparsefluid::kernels::cpu
