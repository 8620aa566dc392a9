#include "paddle/kernels/merge_kernels.h"

#include <array>
#include <cstring>
#include <numeric>
#include <vector>

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cpu/hashed_sums.h"
#include "paddle/kernels/cpu/rows.h"
#include "paddle/kernels/cpu/sorted_rows.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::kernels::cpu {
namespace {

template <class T>
SortedRows SortById(SparseParts<T> parts, int64_t width) {
  std::vector<RowList> lists;
  for (const SparseRows<T>& part : parts) {
    lists.push_back({part.ids, reinterpret_cast<const std::byte*>(part.values),
                     width * int64_t{sizeof(T)}, part.bags});
  }
  return SortedRows(lists);
}

// With weights, the sorted entries point to `terms` instead of rows.
template <class T>
SortedRows SortTermsById(SparseParts<T> parts, int64_t width, Term<T>* terms) {
  std::vector<RowList> lists;
  for (const SparseRows<T>& part : parts) {
    lists.push_back({part.ids, reinterpret_cast<const std::byte*>(terms), sizeof(Term<T>)});
    for (int64_t i = 0, bag = 0; i < part.ids.size; ++i) {
      while (part.bags.pooled() ? part.bags.offsets[bag + 1] <= i : bag < i) ++bag;
      *terms++ = TermOf(part, i, bag, width);
    }
  }
  return SortedRows(lists);
}

// Calls visit(group) for every group, on several threads if the rows are worth it.
template <class Visit>
void ForEachGroup(const SortedRows& sorted, int64_t bytes, Visit visit) {
  const int64_t groups = sorted.group_count();
  ParallelFor(groups, PieceFor(bytes / std::max<int64_t>(groups, 1)),
              [&](int64_t begin, int64_t end) {
                for (int64_t group = begin; group < end; ++group) visit(group);
              });
}

// Where the runs of equal ids start, for some thousands of entries at a time. It takes no memory,
// since an update that has begun must not run out.
class RunStarts {
 public:
  explicit RunStarts(Span<const Entry> entries) : entries_(entries) { starts_[0] = 0; }

  // Moves on to the next runs, and returns false if there are none.
  bool Advance() {
    const Entry* const entries = entries_.data;
    int64_t i = starts_[0] = starts_[count_];
    if (i == entries_.size) return false;
    int64_t count = 1;
    for (const int64_t end = std::min(i + kMost, entries_.size); ++i < end;) {
      starts_[count] = i;
      count += entries[i].id != entries[i - 1].id ? 1 : 0;
    }
    while (i < entries_.size && entries[i].id == entries[i - 1].id) ++i;
    starts_[count_ = count] = i;
    return true;
  }

  int64_t count() const { return count_; }
  int64_t operator[](int64_t run) const { return starts_[run]; }  // At count(), the last one's end.

 private:
  static constexpr int64_t kMost = 4096;

  Span<const Entry> entries_;
  int64_t count_ = 0;
  std::array<int64_t, kMost + 1> starts_;
};

// Calls consume(id, sum) for each distinct id, adding its rows from first to last. Some ids
// earlier, it calls expect(id), so that the consumer can prefetch too.
template <class T, bool OfTerms = false, class Expect, class Consume>
[[gnu::noinline, gnu::flatten]] void ForEachSum(Span<const Entry> entries, int64_t width,
                                                Expect expect, Consume consume) {
  const auto term_at = [=](int64_t i) -> Term<T> {
    if (OfTerms) return *static_cast<const Term<T>*>(entries[i].row);
    return {static_cast<const T*>(entries[i].row), 1};
  };
  const auto row_at = [=](int64_t i) { return term_at(i).row; };
  const auto weight_at = [=](int64_t i) { return term_at(i).weight; };
  const RowPrefetcher prefetch(width * sizeof(T));
  const auto announce = [=, ahead = prefetch.distance()](int64_t i) {
    if (OfTerms && i + 2 * ahead < entries.size) Prefetch(entries[i + 2 * ahead].row);
    if (i + ahead >= entries.size) return;
    prefetch(row_at(i + ahead));
  };
  for (int64_t i = -prefetch.distance(); i < 0; ++i) announce(i);

  const Scratch<T> sum(CPUPlace(), width);
  const int64_t ahead = prefetch.distance() / 4;  // Each id may need several rows.
  for (RunStarts starts(entries); starts.Advance();) {
    for (int64_t run = -ahead; run < starts.count(); ++run) {
      if (run + ahead < starts.count()) expect(entries[starts[run + ahead]].id);
      if (run < 0) continue;
      const int64_t begin = starts[run];
      const bool is_the_sum = starts[run + 1] - begin == 1 && !OfTerms;
      if (is_the_sum) {
        announce(begin);
      } else {
        SumRows(sum.span(), kNothing<T>, begin, starts[run + 1], row_at, weight_at,
                [=](int64_t i, int64_t column, int /*bytes*/) {
                  if (column == 0) announce(i);
                });
      }
      consume(entries[begin].id, is_the_sum ? row_at(begin) : sum.data());
    }
  }
}

Span<const Entry> WithinRows(Span<const Entry> sorted, int64_t rows) {
  const auto below = [](const Entry& entry, int64_t id) { return entry.id < id; };
  const Entry* const begin = std::lower_bound(sorted.begin(), sorted.end(), 0, below);
  return {begin, std::lower_bound(begin, sorted.end(), rows, below) - begin};
}

int64_t CountDistinct(Span<const Entry> entries) {
  int64_t count = entries.size > 0 ? 1 : 0;
  for (int64_t i = 1; i < entries.size; ++i) count += entries[i].id != entries[i - 1].id ? 1 : 0;
  return count;
}

// Serves any update. It calls its rule through a pointer, so that it is compiled once for all.
template <class T>
void UpdateGeneric(Span<const Entry> entries, bool of_terms, const UpdateTarget<T>& target,
                   int64_t state_width, FunctionRef<void(int64_t, const T*)> apply) {
  const int64_t width = target.width;
  const RowPrefetcher prefetch(width * (target.halves.data ? sizeof(uint16_t) : sizeof(T)));
  const RowPrefetcher prefetch_state(state_width * sizeof(T));
  const auto expect = [=](int64_t row) {
    if (target.halves.data != nullptr) {
      Prefetch(target.halves.key_by_slot + row);
      prefetch(target.halves.data + row * width);
    } else {
      prefetch(target.weights + row * width);
    }
    for (const T* state : target.states) {
      if (state != nullptr) prefetch_state(state + row * state_width);
    }
  };
  const Scratch<T> decayed(CPUPlace(), width);
  const auto update = [=, out = decayed.data()](int64_t row, const T* sum) {
    if (!target.decay.joins_gradient()) return apply(row, sum);
#pragma GCC ivdep
    for (int64_t j = 0; j < width; ++j) out[j] = target.WithDecay(row * width + j, sum[j]);
    apply(row, out);
  };
  of_terms ? ForEachSum<T, true>(entries, width, expect, update)
           : ForEachSum<T>(entries, width, expect, update);
}

template <class T, class Rule>
void UpdateInline(Span<const Entry> entries, const Rule& rule, UpdateTarget<T> target) {
  const auto step = rule.Read();
  const int64_t width = target.width;
  const RowPrefetcher prefetch(width * sizeof(T));
  const auto expect = [=](int64_t row) {
    prefetch(target.weights + row * width);
    for (int s = 0; s < Rule::kStates; ++s) prefetch(target.states[s] + row * width);
  };
  ForEachSum<T>(entries, width, expect, [=](int64_t row, const T* sum) {
#pragma GCC ivdep
    for (int64_t j = 0; j < width; ++j) target.template Apply<Rule>(step, row * width + j, sum[j]);
  });
}

template <class T, class Rule>
void UpdateGroup(Span<const Entry> entries, bool of_terms, const Rule& rule,
                 const UpdateTarget<T>& target) {
  if constexpr (!RowwiseRule<Rule>) {
    if (target.is_plain() && !of_terms) return UpdateInline(entries, rule, target);
  }
  UpdateGeneric<T>(entries, of_terms, target, RowwiseRule<Rule> ? 1 : target.width,
                   [target, step = rule.Read()](int64_t row, const T* sum) {
                     target.template ApplyToRow<Rule>(step, row, sum);
                   });
}

template <class T>
class CpuMergeKernels final : public MergeKernels<T> {
 public:
  int64_t Merge(SparseParts<T> parts, int64_t* ids, Matrix<T> sums) const override {
    const SortedRows sorted = SortById(parts, sums.width);
    std::vector<int64_t> first_out(sorted.group_count() + 1);
    ForEachGroup(sorted, sums.rows * sizeof(Entry),
                 [&](int64_t group) { first_out[group + 1] = CountDistinct(sorted.group(group)); });
    std::partial_sum(first_out.begin(), first_out.end(), first_out.begin());

    const int64_t row_bytes = sums.width * sizeof(T);
    ForEachGroup(sorted, sums.rows * row_bytes, [&](int64_t group) {
      const RowWriter writer(AsRaw(Matrix<T>{sums.data, first_out.back(), sums.width}));
      int64_t out = first_out[group];
      const auto write = [&](int64_t id, const T* sum) {
        ids[out] = id;
        writer.Write(out++, sum);
      };
      ForEachSum<T>(
          sorted.group(group), sums.width, [](int64_t /*id*/) {}, write);
    });
    return first_out.back();
  }

  void SumByRow(SparseParts<T> parts, Matrix<T> sums) const override {
    constexpr int64_t kCachedBytes = 2 << 20;
    const int64_t bytes = sums.flat().size * int64_t{sizeof(T)};
    SetBytes(CPUPlace(), sums.data, 0, bytes);
    if (bytes > kCachedBytes) {
      FaultCell no_fault;
      SetBytes(CPUPlace(), &no_fault, FaultCell::kClearByte, sizeof no_fault);
      return UpdateRows(parts, Accumulate<T>{}, {sums.data, {}, sums.rows, sums.width, &no_fault});
    }
    for (const SparseRows<T>& part : parts) AddInPlace(part, sums);
  }

  void UpdateRows(SparseParts<T> gradient, const UpdateRule<T>& rule,
                  const UpdateTarget<T>& target) const override {
    if (target.gate->tripped()) return;
    const auto update = [&](Span<const Entry> entries, bool of_terms) {
      std::visit([&](const auto& chosen) { UpdateGroup(entries, of_terms, chosen, target); }, rule);
    };
    if (SuitsHashedSums(gradient, target.width)) {
      return ForEachHashedShare(gradient, target,
                                [&](Span<const Entry> sums) { update(sums, false); });
    }
    const bool of_terms = HasWeights(gradient);
    const Scratch<Term<T>> terms(CPUPlace(), of_terms ? CountRows(gradient) : 0);
    const SortedRows sorted = of_terms ? SortTermsById(gradient, target.width, terms.data())
                                       : SortById(gradient, target.width);
    ForEachGroup(sorted, 2 * CountRows(gradient) * target.width * sizeof(T), [&](int64_t group) {
      update(WithinRows(sorted.group(group), target.rows), of_terms);
    });
  }
};

}  // namespace

template <class T>
std::unique_ptr<MergeKernels<T>> NewMergeKernels() {
  return std::make_unique<CpuMergeKernels<T>>();
}
template std::unique_ptr<MergeKernels<float>> NewMergeKernels();
template std::unique_ptr<MergeKernels<double>> NewMergeKernels();

}  // namespace sparsefluid::kernels::cpu
