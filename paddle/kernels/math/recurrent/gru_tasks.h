// The work between the matrix products of a GRU's time step. A row of gates holds the update gate,
// the reset gate and the candidate, each as wide as the state.
#pragma once

#include "paddle/kernels/math/recurrent/step.h"

namespace sparsefluid::kernels {

struct GruCell {
  int64_t width;
  GateActivation gate, candidate;
  bool origin_mode;  // The update gate is the share of the old state, and not of the candidate.

  template <class T>
  SPARSEFLUID_HOST_DEVICE T ShareOfCandidate(T update) const {
    return T(origin_mode ? 1 : 0) + T(origin_mode ? -1 : 1) * update;
  }
};

template <class T>
struct GruStep {
  GruCell cell;
  RowsOfStep<const T> input;
  const T* bias;
  const T* previous;
  const T* product;  // Of `previous` for OpenGruGates, and of `reset_state` for AdvanceGru.
  T* gates;
  T* reset_state;
  T* state;  // May be `previous`.
  RowsOfStep<T> hidden;
};

// Computes both gates, and the state that the reset gate lets through.
template <class T>
struct OpenGruGates : GruStep<T> {
  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const ColumnRange columns{begin, end};
    const int64_t width = this->cell.width;
    T* const row = this->gates + i * 3 * width;
    for (int64_t first = 0; first < 2 * width; first += width) {
      SumGate(this->input.row(i), this->product + i * 2 * width + first, this->bias, first, row,
              columns);
      this->cell.gate.Apply(row + first, columns);
    }
    const T* const old = this->previous + i * width;
    T* const reset = this->reset_state + i * width;
    columns.Each([=](int64_t j) { reset[j] = row[width + j] * old[j]; });
  }
};

// Computes the candidate and the new state.
template <class T>
struct AdvanceGru : GruStep<T> {
  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const ColumnRange columns{begin, end};
    const GruCell gru = this->cell;
    T* const row = this->gates + i * 3 * gru.width;
    T* const candidate = row + 2 * gru.width;
    SumGate(this->input.row(i), this->product + i * gru.width, this->bias, 2 * gru.width, row,
            columns);
    gru.candidate.Apply(candidate, columns);
    const T* const old = this->previous + i * gru.width;
    T* const next = this->state + i * gru.width;
    T* const out = this->hidden.row(i);
    columns.Each([=](int64_t j) {
      const T share = gru.ShareOfCandidate(row[j]);
      out[j] = next[j] = (1 - share) * old[j] + share * candidate[j];
    });
  }
};

// The gradient of the state is `carried` + `product`, before a step and after it.
template <class T>
struct GruGradStep {
  GruCell cell;
  RowsOfStep<const T> hidden_grad;
  const T* gates;
  const T* previous;
  const T* product;  // For OpenGruGatesGrad, the gradient of the reset state.
  T* carried;
  T* gates_grad;  // Of the two gates, before their activation.
  T* candidate_grad;
  RowsOfStep<T> input_grad;
};

template <class T>
struct AdvanceGruGrad : GruGradStep<T> {
  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const ColumnRange columns{begin, end};
    const GruCell gru = this->cell;
    const T* const update = this->gates + i * 3 * gru.width;
    const T* const candidate = update + 2 * gru.width;
    const T* const of_output = this->hidden_grad.row(i);
    const T* const of_later = this->product + i * gru.width;
    const T* const old = this->previous + i * gru.width;
    T* const of_state = this->carried + i * gru.width;
    T* const of_update = this->gates_grad + i * 2 * gru.width;
    T* const of_candidate = this->candidate_grad + i * gru.width;
    const T sign = gru.origin_mode ? -1 : 1;
    columns.Each([=](int64_t j) {
      const T grad = of_output[j] + of_state[j] + of_later[j];
      const T share = gru.ShareOfCandidate(update[j]);
      of_update[j] = sign * grad * (candidate[j] - old[j]);
      of_candidate[j] = grad * share;
      of_state[j] = grad * (1 - share);
    });
    gru.gate.PassBack(update, of_update, columns);
    gru.candidate.PassBack(candidate, of_candidate, columns);
  }
};

// Also copies all three gradients to the input's.
template <class T>
struct OpenGruGatesGrad : GruGradStep<T> {
  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const ColumnRange columns{begin, end};
    const int64_t width = this->cell.width;
    const T* const reset = this->gates + (i * 3 + 1) * width;
    const T* const of_reset_state = this->product + i * width;
    const T* const old = this->previous + i * width;
    T* const of_state = this->carried + i * width;
    T* const of_gates = this->gates_grad + i * 2 * width;
    columns.Each([=](int64_t j) {
      of_gates[width + j] = of_reset_state[j] * old[j];
      of_state[j] += of_reset_state[j] * reset[j];
    });
    this->cell.gate.PassBack(reset, of_gates + width, columns);
    const T* const of_candidate = this->candidate_grad + i * width;
    T* const of_input = this->input_grad.row(i);
    columns.Each([=](int64_t j) {
      of_input[j] = of_gates[j];
      of_input[width + j] = of_gates[width + j];
      of_input[2 * width + j] = of_candidate[j];
    });
  }
};

}  // namespace sparsefluid::kernels
