// Tasks for the area under the ROC curve, from histograms of the two classes' scores.
#pragma once

#include "paddle/base/atomic.h"
#include "paddle/base/views.h"
#include "paddle/kernels/math/fault.h"

namespace sparsefluid::kernels {

// Counts sample i in row 0 of `counts` if its label is 0, and in row 1 if that is positive.
template <class T>
struct CountScore {
  Matrix<const T> scores;  // Only the last column is read.
  const int64_t* labels;
  Matrix<int64_t> counts;
  int64_t* bins;  // Gets -1 for a score that is no probability.

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const T score = scores.row(i)[scores.width - 1];
    const T thresholds = static_cast<T>(counts.width - 1);
    bins[i] = 0 <= score && score <= 1 ? static_cast<int64_t>(score * thresholds) : -1;
    if (bins[i] >= 0 && labels[i] >= 0) AtomicAdd(counts.row(labels[i] > 0 ? 1 : 0)[bins[i]], 1);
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
  SPARSEFLUID_HOST_DEVICE int64_t* oldest() const {
    return state + static_cast<uint64_t>(*batch_count()) % steps * bins;
  }
  SPARSEFLUID_HOST_DEVICE int64_t NextTotal(int64_t bin) const {
    return total()[bin] + batch[bin] - (steps > 0 ? oldest()[bin] : 0);
  }
};

// Puts the batch in one bin of the window. It does nothing once `gate` holds a fault.
struct SlideWindow {
  Window window;
  const FaultCell* gate;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t bin) const {
    if (gate->tripped()) return;
    window.total()[bin] = window.NextTotal(bin);
    if (window.steps > 0) window.oldest()[bin] = window.batch[bin];
  }
};

// The area once the batch has joined the windows, or 0 if a class is absent. It is a single row.
struct AreaUnderCurve {
  Window negatives, positives;
  double* area;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t /*row*/) const {
    double wins = 0, negative_count = 0, positive_count = 0;
    for (int64_t bin = 0; bin < negatives.bins; ++bin) {
      const auto negative = static_cast<double>(negatives.NextTotal(bin));
      const auto positive = static_cast<double>(positives.NextTotal(bin));
      wins += positive * (negative_count + negative / 2);
      negative_count += negative;
      positive_count += positive;
    }
    *area = wins > 0 ? wins / negative_count / positive_count : 0;
  }
};

}  // namespace sparsefluid::kernels
