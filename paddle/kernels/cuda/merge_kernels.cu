#include <functional>

#include "paddle/base/atomic.h"
#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/prefix_count.cuh"
#include "paddle/kernels/cuda/row_steps.cuh"
#include "paddle/kernels/cuda/run_sums.cuh"
#include "paddle/kernels/cuda/sorted_rows.cuh"
#include "paddle/kernels/merge_kernels.h"

namespace sparsefluid::kernels::cuda {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

// With the sign flipped, and the highest inverted, both are unsigned minima.
struct Extremes {
  uint64_t lowest, inverted_highest;
};

// Waits for the device.
template <class T>
IdRange MeasureRange(SparseParts<T> parts) {
  const auto memory = DeviceScratch<Extremes>(1);
  Extremes* const found = memory.data();
  gpu::SetBytes(found, 0xFF, sizeof(Extremes));
  for (const SparseRows<T>& part : parts) {
    const Span<const int64_t> ids = part.ids;
    const int64_t threads = CeilDiv(ids.size, 64);
    Launch(threads, [=] SPARSEFLUID_DEVICE(int64_t thread) {
      Extremes mine{~uint64_t{0}, ~uint64_t{0}};
      for (int64_t i = thread; i < ids.size; i += threads) {
        const uint64_t ordered = static_cast<uint64_t>(ids[i]) ^ kSignBit;
        mine = {std::min(mine.lowest, ordered), std::min(mine.inverted_highest, ~ordered)};
      }
      AtomicMin(found->lowest, mine.lowest);
      AtomicMin(found->inverted_highest, mine.inverted_highest);
    });
  }
  const Extremes all = ReadBack(CurrentPlace(), found);
  return {all.lowest ^ kSignBit, ~all.inverted_highest - all.lowest};
}

// Returns the number of runs, and so waits for the device.
template <class P, class T>
int64_t WriteSums(Runs<T> runs, IdRange range, int64_t* ids, Matrix<P> sums) {
  PrefixCount starts(runs.size);
  const int64_t* const runs_before =
      starts.Of([=] SPARSEFLUID_DEVICE(int64_t i) { return runs.StartsAt(i); });
  Launch(runs.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
    if (runs.StartsAt(i)) ids[runs_before[i]] = static_cast<int64_t>(runs.KeyAt(i) + range.low);
  });
  ForEachSum<P>(runs, range.farthest, sums.width,
                [=] SPARSEFLUID_DEVICE(int64_t start, uint64_t /*key*/, int64_t lane,
                                       const P& sum) { sums.row(runs_before[start])[lane] = sum; });
  return ReadBack(CurrentPlace(), runs_before + runs.size);
}

template <class P, class T, class Rule>
void ApplySums(Runs<T> runs, Rule rule, UpdateTarget<T> target) {
  constexpr int kCount = sizeof(P) / sizeof(T);
  const int64_t lanes = target.width / kCount;
  ForEachSum<P>(
      runs, target.rows - 1, lanes,
      [=] SPARSEFLUID_DEVICE(int64_t /*start*/, uint64_t row, int64_t lane, const P& sum) {
        if (target.gate->tripped()) return;
        const uint64_t at = row * lanes + lane;
        P weights = reinterpret_cast<P*>(target.weights)[at];
        P states[kMaxStates];
        UpdateTarget<T> registers{weights.values};
        for (int s = 0; s != Rule::kStates; ++s) {
          states[s] = reinterpret_cast<P*>(target.states[s])[at];
          registers.states[s] = states[s].values;
        }
        const auto step = rule.Read();
        for (int k = 0; k < kCount; ++k) registers.template Apply<Rule>(step, k, sum.values[k]);
        reinterpret_cast<P*>(target.weights)[at] = weights;
        for (int s = 0; s != Rule::kStates; ++s)
          reinterpret_cast<P*>(target.states[s])[at] = states[s];
      });
}

// Row i of `sums` gets the sum of the run that starts at i, if one does, with the decay.
template <class P, class T>
void WriteGradients(Runs<T> runs, UpdateTarget<T> target, Matrix<P> sums) {
  constexpr int kCount = sizeof(P) / sizeof(T);
  ForEachSum<P>(runs, target.rows - 1, sums.width,
                [=] SPARSEFLUID_DEVICE(int64_t start, uint64_t row, int64_t lane, P sum) {
                  for (int k = 0; k < kCount; ++k)
                    sum.values[k] =
                        target.WithDecay(row * target.width + lane * kCount + k, sum.values[k]);
                  sums.row(start)[lane] = sum;
                });
}

template <class T>
SPARSEFLUID_HOST_DEVICE bool IsUpdatedFrom(int64_t i, const Runs<T>& runs,
                                           const UpdateTarget<T>& target) {
  return runs.StartsAt(i) && runs.KeyAt(i) < static_cast<uint64_t>(target.rows) &&
         !target.gate->tripped();
}

// Serves any update, from WriteGradients' sums. Neighbouring threads take neighbouring weights.
template <class T, class Rule>
void ApplyGradients(Runs<T> runs, Rule rule, UpdateTarget<T> target, Matrix<T> sums) {
  constexpr int64_t kLanes = 32;
  const int64_t lanes = std::min(kLanes, target.width);
  const auto rate_memory = DeviceScratch<T>(RowwiseRule<Rule> ? runs.size : 0);
  const RowSteps<T, Rule> steps{rule, rate_memory.data()};
  if (RowwiseRule<Rule>) {
    Launch(runs.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      if (IsUpdatedFrom(i, runs, target)) steps.Prepare(i, target, runs.KeyAt(i), sums.row(i));
    });
  }
  Launch(runs.size * lanes, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t i = thread / lanes;
    if (!IsUpdatedFrom(i, runs, target)) return;
    const auto step = steps.At(i);
    for (int64_t j = thread % lanes; j < target.width; j += lanes)
      target.template ApplyToColumns<Rule>(step, runs.KeyAt(i), j, {sums.row(i) + j, 1});
  });
}

template <class T>
AccessWidth AccessWidthOf(SparseParts<T> parts, int64_t width) {
  AccessWidth access;
  for (const SparseRows<T>& part : parts) access.Allow(part.values);
  return access.Allow(width * int64_t{sizeof(T)});
}

template <class T>
class CudaMergeKernels final : public MergeKernels<T> {
 public:
  int64_t Merge(SparseParts<T> parts, int64_t* ids, Matrix<T> sums) const override {
    if (CountRows(parts) == 0) return 0;
    const IdRange range = MeasureRange(parts);
    const SortedRows<T> sorted(parts, sums.width, range);
    int64_t count = 0;
    AccessWidthOf(parts, sums.width).Allow(sums.data).template Dispatch<T>([&]<class P>(P) {
      count = WriteSums(sorted.runs(), range, ids, Packed<P>(sums));
    });
    return count;
  }

  void SumByRow(SparseParts<T> parts, Matrix<T> sums) const override {
    const auto no_fault = DeviceScratch<FaultCell>(1);
    gpu::SetBytes(no_fault.data(), FaultCell::kClearByte, sizeof(FaultCell));
    SetBytes(CurrentPlace(), sums.data, 0, sums.flat().size * int64_t{sizeof(T)});
    UpdateRows(parts, Accumulate<T>{}, {sums.data, {}, sums.rows, sums.width, no_fault.data()});
  }

  void UpdateRows(SparseParts<T> gradient, const UpdateRule<T>& rule,
                  const UpdateTarget<T>& target) const override {
    if (CountRows(gradient) == 0 || target.rows == 0) return;
    // Ids to be skipped take the key after the last row's, which may cost the sort another pass.
    const bool skips_none =
        std::all_of(gradient.begin(), gradient.end(), std::mem_fn(&SparseRows<T>::are_all_rows));
    const SortedRows<T> sorted(gradient, target.width,
                               {0, static_cast<uint64_t>(target.rows - (skips_none ? 1 : 0))});
    const Runs<T> runs = sorted.runs();
    AccessWidth access = AccessWidthOf(gradient, target.width).Allow(target.weights);
    for (const T* state : target.states) access.Allow(state);
    const auto update = [&]<class Rule>(const Rule& chosen) {
      if constexpr (!RowwiseRule<Rule>) {
        if (target.is_plain())
          return access.Dispatch<T>([&]<class P>(P) { ApplySums<P>(runs, chosen, target); });
      }
      const auto memory = DeviceScratch<T>(runs.size * target.width);
      const Matrix<T> sums{memory.data(), runs.size, target.width};
      access.Dispatch<T>([&]<class P>(P) { WriteGradients(runs, target, Packed<P>(sums)); });
      ApplyGradients(runs, chosen, target, sums);
    };
    std::visit(update, rule);
  }
};

}  // namespace

template <class T>
std::unique_ptr<MergeKernels<T>> NewMergeKernels() {
  return std::make_unique<CudaMergeKernels<T>>();
}
template std::unique_ptr<MergeKernels<float>> NewMergeKernels();
template std::unique_ptr<MergeKernels<double>> NewMergeKernels();

}  // namespace sparsefluid::kernels::cuda
