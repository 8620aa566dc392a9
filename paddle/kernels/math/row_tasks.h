// Work that is the same on every device: a function of a row's number, which no other row's
// result depends on. DenseKernels::ForEachRow runs them.
#pragma once

#include <type_traits>
#include <variant>

#include "paddle/base/random.h"
#include "paddle/base/views.h"
#include "paddle/kernels/key_index.h"
#include "paddle/kernels/math/fault.h"
#include "paddle/kernels/math/formulas.h"
#include "paddle/kernels/math/sequence_tasks.h"
#include "paddle/kernels/math/top_k_task.h"

namespace sparsefluid::kernels {

// Draws each row as if its number, counted from `first_row`, were its key.
template <class T, class Distribution>
struct DrawRows {
  Distribution distribution;
  Matrix<T> out;
  int64_t first_row;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const RandomStream stream(distribution.seed, static_cast<uint64_t>(first_row) + i);
    for (int64_t j = 0; j < out.width; ++j)
      out.row(i)[j] = distribution.template Draw<T>(stream, j);
  }
};

// Fills the slots that a table has just added. It may be run for more rows than there are.
template <class T, class Distribution>
struct DrawNewSlots {
  Distribution distribution;
  const SlotRange* added;
  const int64_t* key_by_slot;
  Matrix<T> column;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t slot = added->begin + i;
    if (slot >= added->end) return;
    T* const row = column.row(slot);
    if constexpr (std::is_same_v<Distribution, Uniform>) {
      if (distribution.min == distribution.max) {
        for (int64_t j = 0; j < column.width; ++j) row[j] = static_cast<T>(distribution.min);
        return;
      }
    }
    const RandomStream stream(distribution.seed, key_by_slot[slot]);
    for (int64_t j = 0; j < column.width; ++j) row[j] = distribution.template Draw<T>(stream, j);
  }
};

// Each row's class. Rows whose label is ignored or out of range take no part in the loss.
struct Labels {
  const int64_t* classes;
  Padding ignored;

  SPARSEFLUID_HOST_DEVICE bool Count(int64_t i, int64_t class_count) const {
    return InRange(classes[i], class_count) && !ignored.Is(classes[i]);
  }
};

template <class T>
struct LabelLoss {
  Matrix<const T> probabilities;
  Labels labels;
  T* losses;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const bool counts = labels.Count(i, probabilities.width);
    losses[i] = counts ? LogLoss{}(probabilities.row(i)[labels.classes[i]], T(1)) : 0;
  }
};

// Writes only the labels' entries of `grads`.
template <class T>
struct LabelLossGrad {
  Matrix<const T> probabilities;
  Labels labels;
  const T* loss_grads;
  T* grads;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    if (!labels.Count(i, probabilities.width)) return;
    const int64_t at = i * probabilities.width + labels.classes[i];
    grads[at] = LogLossSlope{}(probabilities.data[at], loss_grads[i]);
  }
};

// Sets to 1 the entry of each label in zeros of shape [outer, classes, inner].
template <class T>
struct MarkLabels {
  Labels labels;
  int64_t classes, inner;
  T* marks;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    if (!labels.Count(i, classes)) return;
    marks[(i / inner * classes + labels.classes[i]) * inner + i % inner] = 1;
  }
};

// 1 for a row that has its label among its guesses, and 0 for the rest.
template <class T>
struct MarkHits {
  Matrix<const int64_t> guesses;
  const int64_t* labels;
  T* hits;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    bool hit = false;
    for (int64_t j = 0; j < guesses.width; ++j) hit |= guesses.row(i)[j] == labels[i];
    hits[i] = hit ? 1 : 0;
  }
};

// Like any update, it stops at a tripped gate.
struct CountUp {
  int64_t* counters;
  const FaultSlot* gate;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    if (!gate->tripped() && counters[i] < INT64_MAX) ++counters[i];
  }
};

// A running power, such as Adam's bias correction. Like any update, it stops at a tripped gate.
template <class T>
struct AdvancePower {
  T* powers;
  T base;
  const FaultSlot* gate;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    if (!gate->tripped()) powers[i] *= base;
  }
};

template <class T>
using RowTask =
    std::variant<DrawRows<T, Uniform>, DrawRows<T, Normal>, DrawNewSlots<T, Uniform>,
                 DrawNewSlots<T, PortableNormal>, LabelLoss<T>, LabelLossGrad<T>, MarkLabels<T>,
                 MarkHits<T>, KeepLargest<T>, ListWindows, CountUp, AdvancePower<T>>;

}  // namespace sparsefluid::kernels
