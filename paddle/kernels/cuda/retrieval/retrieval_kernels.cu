#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/cuda/retrieval/search.cuh"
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
  const int team = RowTeamFor(width);
  LaunchRowTeams(
      queries * positives, team,
      [=] SPARSEFLUID_DEVICE(int64_t at, int member) {
        const T* const query = softmax.queries.row(at / positives);
        T sum = 0;
        for (int64_t j = member; j < width; j += team)
          sum += query[j] * softmax.positives[at * width + j];
        return sum;
      },
      Add{}, [=] SPARSEFLUID_DEVICE(int64_t at, T sum) { softmax.positive_slopes.data[at] = sum; });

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

template <class T>
class CudaRetrievalKernels final : public RetrievalKernels<T> {
 public:
  void Run(const SampledSoftmax<T>& softmax) const override { RunSoftmax(softmax); }
  void Run(const SampledSoftmaxGrad<T>& gradient) const override { RunSoftmaxGrad(gradient); }
  void Run(const Search<T>& search) const override { SearchInRounds(search); }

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
