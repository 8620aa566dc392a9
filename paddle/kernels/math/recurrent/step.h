// What the tasks of recurrent cells share. Each task does one time step, in which its row i stands
// for one of the sequences that are still running.
#pragma once

#include "paddle/base/views.h"
#include "paddle/kernels/math/formulas.h"

namespace sparsefluid::kernels {

// The columns [begin, end) that one call of a cell task does.
struct ColumnRange {
  int64_t begin, end;

  // Calls body(j) for each column. No call may read what another writes.
  template <class Body>
  SPARSEFLUID_HOST_DEVICE void Each(Body body) const {
    SPARSEFLUID_INDEPENDENT_ITERATIONS
    for (int64_t j = begin; j < end; ++j) body(j);
  }
};

// An activation that is chosen at run time, outside the loops so that they vectorize.
struct GateActivation {
  enum Kind { kIdentity, kSigmoid, kTanh, kRelu };  // The numbers are Fluid's.
  Kind kind;

  template <class T>
  SPARSEFLUID_HOST_DEVICE void Apply(T* values, ColumnRange columns) const {
    if (kind == kSigmoid) columns.Each([=](int64_t j) { values[j] = Sigmoid{}(values[j]); });
    if (kind == kTanh) columns.Each([=](int64_t j) { values[j] = Tanh{}(values[j]); });
    if (kind == kRelu) columns.Each([=](int64_t j) { values[j] = Relu{}(values[j]); });
  }

  // Turns the gradients of the results `y` into those of the arguments.
  template <class T>
  SPARSEFLUID_HOST_DEVICE void PassBack(const T* y, T* grads, ColumnRange columns) const {
    const auto through = [&](auto formula) {
      columns.Each([=](int64_t j) { grads[j] = formula.Gradient(y[j], grads[j]); });
    };
    if (kind == kSigmoid) through(Sigmoid{});
    if (kind == kTanh) through(Tanh{});
    if (kind == kRelu) through(Relu{});
  }
};

// The rows of a ragged tensor that belong to one time step.
template <class T>
struct RowsOfStep {
  Matrix<T> all;
  const int64_t* listed;  // Null for all the rows, in order.

  SPARSEFLUID_HOST_DEVICE T* row(int64_t i) const {
    return all.row(listed != nullptr ? listed[i] : i);
  }
};

// Sets the columns of `gate` from `first` on to input + recurrent + bias. The bias may be null, and
// `recurrent` starts at this gate.
template <class T>
SPARSEFLUID_HOST_DEVICE void SumGate(const T* input, const T* recurrent, const T* bias,
                                     int64_t first, T* gates, ColumnRange columns) {
  columns.Each([=](int64_t j) { gates[first + j] = input[first + j] + recurrent[j]; });
  if (bias != nullptr) columns.Each([=](int64_t j) { gates[first + j] += bias[first + j]; });
}

}  // namespace sparsefluid::kernels
