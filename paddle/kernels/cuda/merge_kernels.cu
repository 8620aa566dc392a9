// Rows are sorted by id, so that each id is one run. A long run is cut into pieces that are added
// side by side and then in order: work stays balanced under skew, and nothing needs a float atomic.
#include <bit>

#include "paddle/base/atomic.h"
#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/gather.cuh"
#include "paddle/kernels/cuda/parts.cuh"
#include "paddle/kernels/cuda/prefix_count.cuh"
#include "paddle/kernels/cuda/sort_scan.cuh"
#include "paddle/kernels/merge_kernels.h"

namespace sparsefluid::kernels::cuda {
namespace {

constexpr int64_t kPieceRows = 32;
constexpr int64_t kStretchRows = 32 * kPieceRows;  // Pieces are added into stretches in turn.
constexpr uint64_t kSignBit = uint64_t{1} << 63;

// Ids are sorted by their distance from `low`. Those beyond `farthest` all count as that far.
struct IdRange {
  uint64_t low;
  uint64_t farthest;
};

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

// The sorted rows, as kernels see them.
struct Runs {
  int64_t size;
  const uint64_t* keys;
  const uint64_t* addresses;
  bool of_terms;               // Whether the addresses are of Terms, and not of rows.
  const int64_t* runs_before;  // By position, with the number of runs at [size].
  const int64_t* starts;       // By run, with `size` after the last.

  SPARSEFLUID_HOST_DEVICE int64_t count() const { return runs_before[size]; }
  SPARSEFLUID_HOST_DEVICE int64_t RunAt(int64_t i) const { return runs_before[i + 1] - 1; }

  template <class P>
  SPARSEFLUID_HOST_DEVICE P PackAt(int64_t i, int64_t lane) const {
    if (!of_terms) return reinterpret_cast<const P* const*>(addresses)[i][lane];
    const auto term = *reinterpret_cast<const Term<typename P::Value>* const*>(addresses)[i];
    P pack = reinterpret_cast<const P*>(term.row)[lane];
    pack *= term.weight;
    return pack;
  }
};

class SortedRuns {
 public:
  explicit SortedRuns(int64_t size)
      : size_(size),
        pairs_(DeviceScratch<uint64_t>(4 * size)),
        starts_(DeviceScratch<int64_t>(size + 1)),
        heads_(size) {}

  // Parts with weights need room for their `terms`.
  template <class T>
  Runs Sort(SparseParts<T> parts, int64_t width, IdRange range, Term<T>* terms = nullptr) {
    const int64_t size = size_;
    uint64_t* const keys = pairs_.data();
    uint64_t* const addresses = keys + size;
    LaunchOverParts(
        parts, [](const SparseRows<T>& part) { return part.ids.size; },
        [=] SPARSEFLUID_DEVICE(const SparseRows<T>& part, int64_t i, int64_t all) {
          keys[all] = std::min(static_cast<uint64_t>(part.ids[i]) - range.low, range.farthest);
          const Term<T> term = TermOf(part, i, part.bags.BagOf(i), width);
          if (terms != nullptr) terms[all] = term;
          addresses[all] = terms != nullptr ? reinterpret_cast<uint64_t>(terms + all)
                                            : reinterpret_cast<uint64_t>(term.row);
        });
    uint64_t* const sorted = addresses + size;
    SortPairs(keys, addresses, size, std::bit_width(range.farthest), sorted, sorted + size);

    const int64_t* const runs_before = heads_.Of(
        [=] SPARSEFLUID_DEVICE(int64_t i) { return i == 0 || sorted[i] != sorted[i - 1]; });
    int64_t* const starts = starts_.data();
    Launch(size + 1, [=] SPARSEFLUID_DEVICE(int64_t i) {
      if (i == size || runs_before[i] != runs_before[i + 1]) starts[runs_before[i]] = i;
    });
    return {size, sorted, sorted + size, terms != nullptr, runs_before, starts};
  }

 private:
  int64_t size_;
  Scratch<uint64_t> pairs_;
  Scratch<int64_t> starts_;
  PrefixCount heads_;
};

// Adds load(i) for every `step`th i of [begin, end), in order but with several loads in flight.
template <class P, class Load>
SPARSEFLUID_HOST_DEVICE P SumInOrder(int64_t begin, int64_t end, int64_t step, const Load& load) {
  P sum = load(begin);
  int64_t i = begin + step;
  for (; i + (kRowsInFlight - 1) * step < end; i += kRowsInFlight * step) {
    P packs[kRowsInFlight];
    for (int k = 0; k < kRowsInFlight; ++k) packs[k] = load(i + k * step);
    for (const P& pack : packs) sum += pack;
  }
  for (; i < end; i += step) sum += load(i);
  return sum;
}

// The sums of the spans, pieces or stretches, into which long runs are cut from their start. In
// each aligned block of a span's length, at most one long run begins and at most one later span
// does: two cells a block hold them all.
template <class P>
struct SpanSums {
  static constexpr int64_t CellsFor(int64_t rows, int64_t span) { return 2 * CeilDiv(rows, span); }

  Runs runs;
  Matrix<P> pieces, stretches;

  // Returns the sum of [begin, end) in the run at `start`. The shorter spans must have been added.
  SPARSEFLUID_HOST_DEVICE P Sum(int64_t start, int64_t begin, int64_t end, int64_t lane) const {
    if (end - begin <= kPieceRows) {
      return SumInOrder<P>(begin, end, 1, [&](int64_t i) { return runs.PackAt<P>(i, lane); });
    }
    const bool by_piece = end - begin <= kStretchRows;
    const Matrix<P> cells = by_piece ? pieces : stretches;
    return SumInOrder<P>(begin, end, by_piece ? kPieceRows : kStretchRows, [&](int64_t i) {
      const int64_t block = by_piece ? i / kPieceRows : i / kStretchRows;
      return cells.row(2 * block + (i == start ? 1 : 0))[lane];
    });
  }
};

template <int64_t Span, class P>
void SumSpans(SpanSums<P> sums, Matrix<P> cells) {
  const Runs runs = sums.runs;
  if (runs.size <= Span) return;
  Launch(cells.rows * cells.width, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t cell = thread / cells.width;
    const int64_t block = cell / 2 * Span;
    const bool begins_run = cell % 2 == 1;
    const int64_t run = runs.RunAt(begins_run ? std::min(block + Span, runs.size) - 1 : block);
    const int64_t start = runs.starts[run];
    const int64_t end = runs.starts[run + 1];
    const int64_t begin = begins_run ? start : start + RoundUp(block - start, Span);
    const bool exists = begins_run ? start >= block : begin > start && begin < end;
    if (!exists || end - start <= Span) return;
    cells.data[thread] = sums.Sum(start, begin, std::min(begin + Span, end), thread % cells.width);
  });
}

// Calls consume(run, key, lane, sum) for each pack of each run's sum.
template <class P, class Consume>
void ForEachSum(Runs runs, int64_t lanes, Consume consume) {
  const int64_t pieces = SpanSums<P>::CellsFor(runs.size, kPieceRows);
  const int64_t stretches = SpanSums<P>::CellsFor(runs.size, kStretchRows);
  const auto memory = DeviceScratch<P>((pieces + stretches) * lanes);
  const SpanSums<P> sums{
      runs, {memory.data(), pieces, lanes}, {memory.data() + pieces * lanes, stretches, lanes}};
  SumSpans<kPieceRows>(sums, sums.pieces);
  SumSpans<kStretchRows>(sums, sums.stretches);

  // Only the device knows how many runs there are, and under skew they are few. So threads that
  // fill the chip a few times over take several each, rather than most find nothing to do.
  const int64_t stride = std::min(runs.size, CeilDiv(1 << 21, std::max<int64_t>(lanes, 1)));
  Launch(stride * lanes, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t lane = thread % lanes;
    const int64_t count = runs.count();
    for (int64_t run = thread / lanes; run < count; run += stride) {
      const int64_t start = runs.starts[run];
      const uint64_t key = runs.keys[start];
      consume(run, key, lane, sums.Sum(start, start, runs.starts[run + 1], lane));
    }
  });
}

template <class P>
void WriteSums(Runs runs, IdRange range, int64_t* ids, Matrix<P> sums) {
  Launch(runs.size, [=] SPARSEFLUID_DEVICE(int64_t run) {
    if (run < runs.count())
      ids[run] = static_cast<int64_t>(runs.keys[runs.starts[run]] + range.low);
  });
  ForEachSum<P>(runs, sums.width,
                [=] SPARSEFLUID_DEVICE(int64_t run, uint64_t /*key*/, int64_t lane, const P& sum) {
                  sums.row(run)[lane] = sum;
                });
}

template <class P, class T, class Rule>
void ApplySums(Runs runs, Rule rule, UpdateTarget<T> target) {
  constexpr int kCount = sizeof(P) / sizeof(T);
  const int64_t lanes = target.width / kCount;
  ForEachSum<P>(runs, lanes,
                [=] SPARSEFLUID_DEVICE(int64_t /*run*/, uint64_t row, int64_t lane, const P& sum) {
                  if (row == static_cast<uint64_t>(target.rows) || target.gate->tripped()) return;
                  const uint64_t at = row * lanes + lane;
                  P weights = reinterpret_cast<P*>(target.weights)[at];
                  P states[kMaxStates];
                  UpdateTarget<T> registers{weights.values};
                  for (int s = 0; s != Rule::kStates; ++s) {
                    states[s] = reinterpret_cast<P*>(target.states[s])[at];
                    registers.states[s] = states[s].values;
                  }
                  const auto step = rule.Read();
                  for (int k = 0; k < kCount; ++k)
                    registers.template Apply<Rule>(step, k, sum.values[k]);
                  reinterpret_cast<P*>(target.weights)[at] = weights;
                  for (int s = 0; s != Rule::kStates; ++s)
                    reinterpret_cast<P*>(target.states[s])[at] = states[s];
                });
}

// Updates 16-bit rows, or rows with weight decay, with one thread for each weight.
template <class T, class Rule>
void ApplySumsOneByOne(Runs runs, Rule rule, UpdateTarget<T> target) {
  using P = Pack<T, 1>;
  ForEachSum<P>(runs, target.width,
                [=] SPARSEFLUID_DEVICE(int64_t /*run*/, uint64_t key, int64_t j, const P& sum) {
                  const auto row = static_cast<int64_t>(key);
                  if (row == target.rows || target.gate->tripped()) return;
                  const T grad = target.WithDecay(row * target.width + j, sum.values[0]);
                  target.template ApplyToColumns<Rule>(rule.Read(), row, j, {&grad, 1});
                });
}

// The rule needs a whole row's sum, so the sums are written out first.
template <class T, class Rule>
void ApplySumsByRow(Runs runs, Rule rule, UpdateTarget<T> target) {
  using P = Pack<T, 1>;
  const auto memory = DeviceScratch<T>(runs.size * target.width);
  const Matrix<T> sums{memory.data(), runs.size, target.width};
  ForEachSum<P>(runs, target.width,
                [=] SPARSEFLUID_DEVICE(int64_t run, uint64_t key, int64_t j, const P& sum) {
                  const auto row = static_cast<int64_t>(key);
                  if (row == target.rows) return;
                  sums.row(run)[j] = target.WithDecay(row * target.width + j, sum.values[0]);
                });
  Launch(runs.size, [=] SPARSEFLUID_DEVICE(int64_t run) {
    if (run >= runs.count() || target.gate->tripped()) return;
    const auto row = static_cast<int64_t>(runs.keys[runs.starts[run]]);
    if (row != target.rows) target.template ApplyToRow<Rule>(rule.Read(), row, sums.row(run));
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
    SortedRuns sorted(CountRows(parts));
    const Runs runs = sorted.Sort(parts, sums.width, range);
    AccessWidthOf(parts, sums.width).Allow(sums.data).template Dispatch<T>([&]<class P>(P) {
      WriteSums(runs, range, ids, Packed<P>(sums));
    });
    return ReadBack(CurrentPlace(), runs.runs_before + runs.size);
  }

  void UpdateRows(SparseParts<T> gradient, const UpdateRule<T>& rule,
                  const UpdateTarget<T>& target) const override {
    if (CountRows(gradient) == 0) return;
    const IdRange range{0, static_cast<uint64_t>(target.rows)};
    SortedRuns sorted(CountRows(gradient));
    const auto terms = DeviceScratch<Term<T>>(HasWeights(gradient) ? CountRows(gradient) : 0);
    const Runs runs =
        sorted.Sort(gradient, target.width, range, HasWeights(gradient) ? terms.data() : nullptr);
    AccessWidth access = AccessWidthOf(gradient, target.width).Allow(target.weights);
    for (const T* state : target.states) access.Allow(state);
    const auto update = [&]<class Rule>(const Rule& chosen) {
      if constexpr (RowwiseRule<Rule>) {
        ApplySumsByRow(runs, chosen, target);
      } else if (target.is_plain()) {
        access.Dispatch<T>([&]<class P>(P) { ApplySums<P>(runs, chosen, target); });
      } else {
        ApplySumsOneByOne(runs, chosen, target);
      }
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
