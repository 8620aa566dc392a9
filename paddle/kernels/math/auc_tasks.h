// Tasks for the area under the ROC curve, from histograms of the two classes' scores.
#pragma once

#include "paddle/base/atomic.h"
#include "paddle/base/views.h"
#include "paddle/kernels/math/fault.h"

namespace sparsefluid::kernels {

// Counts a sample in row 0 of `counts` if its label is 0, and in row 1 if that is positive. The
// samples are the cells of one row.
template <class T>
struct CountScores {
  Matrix<const T> scores;  // Only the last column is read.
  const int64_t* labels;
  Matrix<int64_t> counts;
  int64_t* bins;  // Gets -1 for a score that is no probability.

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t /*row*/, int64_t begin, int64_t end) const {
    Count(begin, end, [](int64_t& count, int64_t term) { AtomicAdd(count, term); });
  }

  template <class AddTo>
  SPARSEFLUID_HOST_DEVICE void Count(int64_t begin, int64_t end, AddTo add_to) const {
    const CountScores task = *this;  // A count that is written could alias a member.
    const T thresholds = static_cast<T>(counts.width - 1);
    for (int64_t i = begin; i < end; ++i) {
      const T score = task.scores.row(i)[task.scores.width - 1];
      const int64_t bin = 0 <= score && score <= 1 ? static_cast<int64_t>(score * thresholds) : -1;
      const int64_t label = task.labels[i];
      task.bins[i] = bin;
      if (bin >= 0) add_to(task.counts.row(int64_t{label > 0})[bin], int64_t{label >= 0});
    }
  }
};

// One class's histogram over recent batches, laid out as in Fluid: a histogram for each of `steps`
// batches, then their total, and then the number of batches so far. With no `steps`, the total of
// all batches is alone.
struct Window {
  int64_t* state;
  const int64_t* batch;  // The histogram that is joining.
  int64_t bins, steps;

  SPARSEFLUID_HOST_DEVICE int64_t* total() const { return state + steps * bins; }
  SPARSEFLUID_HOST_DEVICE int64_t* batch_count() const { return total() + bins; }
  // The histogram that is leaving, or null.
  SPARSEFLUID_HOST_DEVICE int64_t* oldest() const {
    return steps > 0 ? state + static_cast<uint64_t>(*batch_count()) % steps * bins : nullptr;
  }
  SPARSEFLUID_HOST_DEVICE int64_t NextTotal(int64_t bin, const int64_t* leaving) const {
    return total()[bin] + batch[bin] - (leaving != nullptr ? leaving[bin] : 0);
  }
};

// Puts the batch in the window, whose bins are the cells of one row. It does nothing once `gate`
// holds a fault.
struct SlideWindow {
  static constexpr bool kIsFlat = true;

  Window window;
  const FaultCell* gate;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t /*row*/, int64_t begin, int64_t end) const {
    if (gate->tripped()) return;
    const Window own = window;  // A count that is written could alias a member.
    int64_t* const leaving = own.oldest();
    SPARSEFLUID_INDEPENDENT_ITERATIONS
    for (int64_t bin = begin; bin < end; ++bin) {
      own.total()[bin] = own.NextTotal(bin, leaving);
      if (leaving != nullptr) leaving[bin] = own.batch[bin];
    }
  }
};

// The area once the batch has joined the windows, or 0 if a class is absent. It is a single row.
struct AreaUnderCurve {
  Window negatives, positives;
  double* area;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t /*row*/) const {
    double wins = 0, negative_count = 0, positive_count = 0;
    const int64_t *old_negatives = negatives.oldest(), *old_positives = positives.oldest();
    for (int64_t bin = 0; bin < negatives.bins; ++bin) {
      const auto negative = static_cast<double>(negatives.NextTotal(bin, old_negatives));
      const auto positive = static_cast<double>(positives.NextTotal(bin, old_positives));
      wins += positive * (negative_count + negative / 2);
      negative_count += negative;
      positive_count += positive;
    }
    *area = wins > 0 ? wins / negative_count / positive_count : 0;
  }
};

}  // namespace sparsefluid::kernels
