// The work between the matrix products of an LSTM's time steps. A row of gates holds the candidate,
// and the input, forget and output gates, each as wide as the state.
#pragma once

#include "paddle/kernels/math/recurrent/step.h"

namespace sparsefluid::kernels {

template <class T>
struct LstmCell {
  int64_t width;
  GateActivation gate, candidate, output;
  const T* peepholes;  // Null, or the cell's weights in the input, forget and output gates.
};

template <class T>
struct AdvanceLstm {
  LstmCell<T> lstm;
  RowsOfStep<const T> input;
  const T* bias;
  const T* product;  // Of `state`.
  T* gates;
  T* state;  // This and `memory` hold the previous step's rows, and get the new ones.
  T* memory;
  RowsOfStep<T> hidden, cells;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const ColumnRange columns{begin, end};
    const int64_t width = lstm.width;
    T* const row = gates + i * 4 * width;
    T* const cell = memory + i * width;
    const auto open = [&](int64_t gate) {
      T* const values = row + gate * width;
      SumGate(input.row(i), product + (i * 4 + gate) * width, bias, gate * width, row, columns);
      if (gate > 0 && lstm.peepholes != nullptr) {
        const T* const weights = lstm.peepholes + (gate - 1) * width;
        columns.Each([=](int64_t j) { values[j] += weights[j] * cell[j]; });
      }
      (gate > 0 ? lstm.gate : lstm.candidate).Apply(values, columns);
    };
    for (int64_t gate = 0; gate < 3; ++gate) open(gate);
    T* const next = state + i * width;
    T* const cell_out = cells.row(i);
    columns.Each([=](int64_t j) {
      cell_out[j] = next[j] = cell[j] = row[j] * row[width + j] + cell[j] * row[2 * width + j];
    });
    open(3);  // The output gate sees the new cell.
    lstm.output.Apply(next, columns);
    T* const out = hidden.row(i);
    columns.Each([=](int64_t j) { out[j] = next[j] *= row[3 * width + j]; });
  }
};

template <class T>
struct AdvanceLstmGrad {
  LstmCell<T> lstm;
  RowsOfStep<const T> hidden_grad, cells_grad, cells;
  const T* gates;
  const T* previous_cells;
  T* state_grad;   // From the later step. It is overwritten.
  T* memory_grad;  // From the later step, and then for the earlier one.
  T* gates_grad;   // Before their activations.
  T* peephole_terms;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i, int64_t begin, int64_t end) const {
    const ColumnRange columns{begin, end};
    const int64_t width = lstm.width;
    const T* const row = gates + i * 4 * width;
    const T* const cell = cells.row(i);
    const T* const old = previous_cells + i * width;
    T* const of_row = gates_grad + i * 4 * width;
    T* const of_cell = memory_grad + i * width;
    const auto close = [&](int64_t gate, const T* seen) {
      T* const grads = of_row + gate * width;
      lstm.gate.PassBack(row + gate * width, grads, columns);
      if (lstm.peepholes == nullptr) return;
      const T* const weights = lstm.peepholes + (gate - 1) * width;
      T* const terms = peephole_terms + (i * 3 + gate - 1) * width;
      columns.Each([=](int64_t j) {
        of_cell[j] += grads[j] * weights[j];
        terms[j] = grads[j] * seen[j];
      });
    };

    T* const squashed = of_row;  // The candidate's gradient needs this room only later.
    columns.Each([=](int64_t j) { squashed[j] = cell[j]; });
    lstm.output.Apply(squashed, columns);
    const T* const of_output = hidden_grad.row(i);
    T* const of_state = state_grad + i * width;
    columns.Each([=](int64_t j) {
      const T grad = of_output[j] + of_state[j];
      of_row[3 * width + j] = grad * squashed[j];
      of_state[j] = grad * row[3 * width + j];
    });
    lstm.output.PassBack(squashed, of_state, columns);
    close(3, cell);

    const T* const of_cell_output = cells_grad.row(i);
    columns.Each([=](int64_t j) {
      const T grad = of_cell[j] + of_state[j] + of_cell_output[j];
      of_row[j] = grad * row[width + j];
      of_row[width + j] = grad * row[j];
      of_row[2 * width + j] = grad * old[j];
      of_cell[j] = grad * row[2 * width + j];
    });
    lstm.candidate.PassBack(row, of_row, columns);
    close(1, old);
    close(2, old);
  }
};

}  // namespace sparsefluid::kernels
