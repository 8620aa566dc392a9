// Updates of several tables through one sort. The tables' rows are numbered one after another, so
// that each row's gradients form one run, which is added up as it would be alone.
#pragma once

#include <bit>

#include "paddle/kernels/cuda/many_tables/uploaded.cuh"
#include "paddle/kernels/cuda/row_steps.cuh"
#include "paddle/kernels/cuda/run_sums.cuh"
#include "paddle/kernels/cuda/sorted_rows.cuh"
#include "paddle/kernels/many_table_kernels.h"

namespace sparsefluid::kernels::cuda {

template <class T>
struct NumberedTarget {
  UpdateTarget<T> target;
  int64_t first_key;
};

template <class T>
struct NumberedPart {
  SparseRows<T> rows;
  int64_t table;
};

// Runs whose rows differ in width. Each reads as zeros beyond its own.
template <class T>
struct MixedRuns : Runs<T> {
  const uint32_t* tables;  // For each entry of `terms`.
  const NumberedTarget<T>* targets;
  uint64_t skipped_key;

  SPARSEFLUID_HOST_DEVICE int64_t TableAt(int64_t i) const { return tables[this->sources[i]]; }
  SPARSEFLUID_HOST_DEVICE const UpdateTarget<T>& TargetAt(int64_t i) const {
    return targets[TableAt(i)].target;
  }
  SPARSEFLUID_HOST_DEVICE int64_t RowAt(int64_t i) const {
    return static_cast<int64_t>(this->KeyAt(i)) - targets[TableAt(i)].first_key;
  }
  SPARSEFLUID_HOST_DEVICE bool UpdatesFrom(int64_t i) const {
    return this->StartsAt(i) && this->KeyAt(i) != skipped_key && !TargetAt(i).gate->tripped();
  }

  template <class P>
  SPARSEFLUID_HOST_DEVICE P PackAt(int64_t i, int64_t lane) const {
    const bool is_inside = lane * int64_t{sizeof(P) / sizeof(T)} < TargetAt(i).width;
    return is_inside ? Runs<T>::template PackAt<P>(i, lane) : P{};
  }
};

// Row i of `sums` gets the sum of the run that starts at i, if one does, with the decay.
template <class P, class T>
void WriteMixedGradients(MixedRuns<T> runs, Matrix<P> sums) {
  constexpr int kCount = sizeof(P) / sizeof(T);
  ForEachSum<P>(runs, runs.skipped_key - 1, sums.width,
                [=] SPARSEFLUID_DEVICE(int64_t start, uint64_t /*key*/, int64_t lane, P sum) {
                  const UpdateTarget<T>& target = runs.TargetAt(start);
                  if (lane * kCount >= target.width) return;
                  const int64_t first = runs.RowAt(start) * target.width + lane * kCount;
                  for (int k = 0; k < kCount; ++k)
                    sum.values[k] = target.WithDecay(first + k, sum.values[k]);
                  sums.row(start)[lane] = sum;
                });
}

// Neighbouring threads take neighbouring weights.
template <class T, class Rule>
void ApplyMixedGradients(MixedRuns<T> runs, const Rule* rules, Matrix<T> sums, T* rates) {
  const int64_t lanes = std::min<int64_t>(kTeamSize, sums.width);
  if (RowwiseRule<Rule>) {
    Launch(runs.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      if (!runs.UpdatesFrom(i)) return;
      const RowSteps<T, Rule> steps{rules[runs.TableAt(i)], rates};
      steps.Prepare(i, runs.TargetAt(i), runs.RowAt(i), sums.row(i));
    });
  }
  Launch(runs.size * lanes, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t i = thread / lanes;
    if (!runs.UpdatesFrom(i)) return;
    const UpdateTarget<T> target = runs.TargetAt(i);
    const int64_t row = runs.RowAt(i);
    const auto step = RowSteps<T, Rule>{rules[runs.TableAt(i)], rates}.At(i);
    for (int64_t j = thread % lanes; j < target.width; j += lanes)
      target.template ApplyToColumns<Rule>(step, row, j, {sums.row(i) + j, 1});
  });
}

// The sorted gradients of some updates, whose ids and rows must each number under 2^32 in all.
template <class T>
class SharedSort {
 public:
  explicit SharedSort(Span<const RowUpdate<T>* const> updates)
      : targets_(Uploaded(Numbered(updates))),
        words_(DeviceScratch<uint32_t>(5 * room())),
        terms_(DeviceScratch<Term<T>>(ids_)) {}

  // Returns each run's sum, in the row of its start. They are as wide as the widest table.
  Scratch<T> SortAndSum() {
    uint32_t* const keys = words_.data();
    uint32_t* const sources = keys + 2 * room();
    uint32_t* const tables = keys + 4 * room();
    Term<T>* const terms = terms_.data();
    const NumberedTarget<T>* const targets = targets_.data();
    const auto skipped_key = static_cast<uint32_t>(rows_);
    UploadedParts<NumberedPart<T>>(SpanOf(parts_),
                                   [](const NumberedPart<T>& part) { return part.rows.ids.size; })
        .Launch([=] SPARSEFLUID_DEVICE(const NumberedPart<T>& part, int64_t /*number*/, int64_t i,
                                       int64_t all) {
          const NumberedTarget<T>& its = targets[part.table];
          const int64_t id = part.rows.ids[i];
          keys[all] = InRange(id, its.target.rows) ? its.first_key + id : skipped_key;
          sources[all] = all;
          tables[all] = part.table;
          terms[all] = TermOf(part.rows, i, part.rows.bags.BagOf(i), its.target.width);
        });
    SortPairs(keys, sources, ids_, std::bit_width(skipped_key), keys + room(), sources + room());
    runs_ = {{ids_, keys + room(), false, sources + room(), terms}, tables, targets, skipped_key};

    Scratch<T> memory = DeviceScratch<T>(ids_ * width_);
    const Matrix<T> sums{memory.data(), ids_, width_};
    access_.Dispatch<T>([&]<class P>(P) { WriteMixedGradients(runs_, Packed<P>(sums)); });
    return memory;
  }

  const MixedRuns<T>& runs() const { return runs_; }
  int64_t width() const { return width_; }

 private:
  int64_t room() const { return RoundUp(ids_, 64); }

  // Also sets the members that come before `targets_`.
  std::vector<NumberedTarget<T>> Numbered(Span<const RowUpdate<T>* const> updates) {
    std::vector<NumberedTarget<T>> targets;
    for (const RowUpdate<T>* const update : updates) {
      for (const SparseRows<T>& part : update->gradient) {
        parts_.push_back({part, std::ssize(targets)});
        access_.Allow(part.values);
        ids_ += part.ids.size;
      }
      targets.push_back({update->target, rows_});
      access_.Allow(update->target.width * int64_t{sizeof(T)});
      rows_ += update->target.rows;
      width_ = std::max(width_, update->target.width);
    }
    return targets;
  }

  int64_t ids_ = 0, rows_ = 0, width_ = 0;
  std::vector<NumberedPart<T>> parts_;
  AccessWidth access_;
  Scratch<NumberedTarget<T>> targets_;
  Scratch<uint32_t> words_;
  Scratch<Term<T>> terms_;
  MixedRuns<T> runs_{};
};

// All the updates have a Rule.
template <class Rule, class T>
void UpdateThroughOneSort(Span<const RowUpdate<T>* const> updates) {
  std::vector<Rule> rules;
  for (const RowUpdate<T>* const update : updates) rules.push_back(std::get<Rule>(update->rule));
  const Scratch<Rule> uploaded = Uploaded(rules);
  SharedSort<T> sort(updates);
  const Scratch<T> sums = sort.SortAndSum();
  const int64_t ids = sort.runs().size;
  const auto rates = DeviceScratch<T>(RowwiseRule<Rule> ? ids : 0);
  ApplyMixedGradients(sort.runs(), uploaded.data(), {sums.data(), ids, sort.width()}, rates.data());
}

}  // namespace sparsefluid::kernels::cuda
