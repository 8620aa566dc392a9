#include <algorithm>
#include <cmath>

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/retrieval_kernels.h"

namespace sparsefluid::kernels::cuda {
namespace {

// Of some of a query's negatives: the largest logit, and the total of their odds against it.
template <class T>
struct OddsSum {
  T largest, total;
};

// A team of threads shares each row, with neighbours on neighbouring columns.
template <class T>
void RunSoftmax(SampledSoftmax<T> softmax) {
  using Softmax = SampledSoftmax<T>;
  const int64_t queries = softmax.queries.rows;
  const int64_t positives = softmax.positive_ids.width;
  const int64_t negatives = softmax.negative_slopes.width;
  const int64_t width = softmax.queries.width;
  LaunchTeams<T>(
      queries * positives,
      [=] SPARSEFLUID_DEVICE(int64_t at, int64_t member) {
        T sum = 0;
        for (int64_t j = member; j < width; j += kTeamSize)
          sum += softmax.queries.row(at / positives)[j] * softmax.positives[at * width + j];
        return sum;
      },
      [=] SPARSEFLUID_DEVICE(int64_t at, const T* sums) {
        T sum = 0;
        for (int member = 0; member < kTeamSize; ++member) sum += sums[member];
        softmax.positive_slopes.data[at] = sum;
      });

  const auto memory = DeviceScratch<OddsSum<T>>(queries * kTeamSize);
  const Matrix<OddsSum<T>> parts{memory.data(), queries, kTeamSize};
  Launch(queries * kTeamSize, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t i = thread / kTeamSize;
    T* const row = softmax.negative_slopes.row(i);
    OddsSum<T> part{Softmax::kLeftOut, 0};
    for (int64_t j = thread % kTeamSize; j < negatives; j += kTeamSize) {
      T logit = softmax.Logit(row[j], softmax.negative_log_counts, j);
      for (int64_t p = 0; p < positives; ++p) {
        if (softmax.positive_ids.row(i)[p] == softmax.negative_ids[j]) logit = Softmax::kLeftOut;
      }
      row[j] = logit;
      part.largest = Larger{}(part.largest, logit);
    }
    for (int64_t j = thread % kTeamSize; j < negatives; j += kTeamSize)
      part.total += Softmax::Odds(row[j], FiniteOrZero{}(part.largest));
    parts.data[thread] = part;
  });

  const auto numbers = DeviceScratch<T>(2 * queries);
  T* const shifts = numbers.data();
  T* const factors = shifts + queries;
  Launch(queries, [=] SPARSEFLUID_DEVICE(int64_t i) {
    const OddsSum<T>* const team = parts.row(i);
    T largest = Softmax::kLeftOut;
    for (int member = 0; member < kTeamSize; ++member)
      largest = Larger{}(largest, team[member].largest);
    shifts[i] = FiniteOrZero{}(largest);
    T total = 0;
    for (int member = 0; member < kTeamSize; ++member)
      total += team[member].total * Softmax::Odds(team[member].largest, shifts[i]);
    factors[i] = softmax.FinishQuery(i, shifts[i], total);
  });
  Launch(queries * negatives, [=] SPARSEFLUID_DEVICE(int64_t at) {
    T& cell = softmax.negative_slopes.data[at];
    cell = Softmax::Odds(cell, shifts[at / negatives]) * factors[at / negatives];
  });
}

template <class T>
void RunSoftmaxGrad(SampledSoftmaxGrad<T> gradient) {
  const int64_t width = gradient.queries.width;
  Launch(gradient.queries.rows * width,
         [=] SPARSEFLUID_DEVICE(int64_t at) { gradient(at / width, at % width, at % width + 1); });
}

constexpr int kItemsAtOnce = 8;  // They share each load of a query's number.

// `columns` is the queries, transposed.
template <class T>
SPARSEFLUID_HOST_DEVICE void OfferItems(const Search<T>& search, const T* columns, int64_t query,
                                        int64_t begin, int64_t end, const BestItems<T>& heap) {
  T threshold = heap.worst().threshold();
  for (int64_t first = begin; first < end; first += kItemsAtOnce) {
    const T* rows[kItemsAtOnce];
    for (int r = 0; r < kItemsAtOnce; ++r)
      rows[r] = search.items.row(first + r < end ? first + r : first);
    T scores[kItemsAtOnce] = {};
    for (int64_t j = 0; j < search.items.width; ++j) {
      const T x = columns[j * search.queries.rows + query];
      for (int r = 0; r < kItemsAtOnce; ++r) scores[r] = std::fma(x, rows[r][j], scores[r]);
    }
    for (int r = 0; r < kItemsAtOnce; ++r) {
      if (first + r >= end || scores[r] < threshold) continue;
      search.Offer(query, first + r, scores[r], heap);
      threshold = heap.worst().threshold();
    }
  }
}

// A thread takes one query through a segment of the items, and its neighbours take other queries
// through the same one. cuBLAS would round a score differently in batches of different sizes.
template <class T>
void RunSearch(Search<T> search) {
  constexpr int64_t kMostThreads = 1 << 16;
  constexpr int64_t kMostMatches = 1 << 23;
  constexpr int64_t kMerged = 16;  // Heaps that one thread joins.
  const int64_t queries = search.queries.rows;
  const int64_t items = search.items.rows;
  const int64_t k = search.best.width;

  const auto transposed = DeviceScratch<T>(queries * search.queries.width);
  T* const columns = transposed.data();
  Launch(queries * search.queries.width, [=] SPARSEFLUID_DEVICE(int64_t at) {
    columns[at] = search.queries.row(at % queries)[at / queries];
  });

  const int64_t most =
      std::min(std::min(kMostThreads, kMostMatches / k) / queries, items / (2 * k));
  const int64_t length = RoundUp(CeilDiv(items, std::max<int64_t>(most, 1)), kItemsAtOnce);
  const int64_t segments = CeilDiv(items, length);
  if (segments == 1) {
    return Launch(queries, [=] SPARSEFLUID_DEVICE(int64_t query) {
      OfferItems(search, columns, query, 0, items, search.BestOf(query));
    });
  }

  const auto memory = DeviceScratch<Match<T>>(segments * queries * k);
  const Matrix<Match<T>> heaps{memory.data(), segments * queries, k};
  Launch(segments * queries, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t begin = thread / queries * length;
    const BestItems<T> heap{heaps.row(thread), k};
    heap.StartAsPartOf(search.BestOf(thread % queries));
    OfferItems(search, columns, thread % queries, begin, std::min(begin + length, items), heap);
  });
  for (int64_t count = segments; count > 1; count = CeilDiv(count, kMerged)) {
    const int64_t kept = CeilDiv(count, kMerged) * queries;
    Launch(kept, [=] SPARSEFLUID_DEVICE(int64_t thread) {
      for (int64_t other = thread + kept; other < count * queries; other += kept)
        BestItems<T>{heaps.row(thread), k}.Merge({heaps.row(other), k});
    });
  }
  Launch(queries, [=] SPARSEFLUID_DEVICE(int64_t query) {
    search.BestOf(query).Merge({heaps.row(query), k});
  });
}

template <class T>
class CudaRetrievalKernels final : public RetrievalKernels<T> {
 public:
  void Run(const SampledSoftmax<T>& softmax) const override { RunSoftmax(softmax); }
  void Run(const SampledSoftmaxGrad<T>& gradient) const override { RunSoftmaxGrad(gradient); }
  void Run(const Search<T>& search) const override { RunSearch(search); }

  void ForEach(const RetrievalTask<T>& task, int64_t count, int64_t /*bytes_each*/) const override {
    std::visit([&](const auto& body) { Launch(count, body); }, task);
  }
};

}  // namespace

template <class T>
const RetrievalKernels<T>* TheRetrievalKernels() {
  static const auto* const kernels = new CudaRetrievalKernels<T>;
  return kernels;
}
template const RetrievalKernels<float>* TheRetrievalKernels();
template const RetrievalKernels<double>* TheRetrievalKernels();

}  // namespace sparsefluid::kernels::cuda
