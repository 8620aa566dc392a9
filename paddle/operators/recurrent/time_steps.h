// What the recurrent ops share: a batch's sequences taken one time step after another.
#pragma once

#include <vector>

#include "paddle/kernels/math/recurrent/recurrences.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {

// Orders the sequences from longest to shortest, so that those still running at any step are the
// first few. A tensor "by step" has the rows of step 0 in that order, then those of step 1, and so
// on. A state has one row for each sequence that is not empty, in that order.
class TimeSteps {
 public:
  // Takes the innermost sequences, each from its end if `is_reverse`.
  TimeSteps(const KernelContext& c, const LoD& lod, bool is_reverse);
  // One step of that many sequences. It makes no call of a kernel, so its op may be Replayable.
  TimeSteps(const KernelContext& c, int64_t count);

  // Takes a layer of kernels/math/recurrent/recurrences.h through all the steps.
  template <class T, class Layer>
  void Run(const Layer& layer) const;

  int64_t running_at_first() const { return steps_.empty() ? 0 : steps_[0].count; }

  // The state from an input with a row for each sequence, or zeros if the op lacks that input.
  Tensor InitialState(Key slot, int64_t width) const;
  // The reverse: a row for each sequence, with zeros for an empty one.
  Tensor BySequence(const Tensor& state) const;
  // By step, the state that each step started from, given those that the steps gave.
  Tensor PreviousStates(const Tensor& initial, const Tensor& ragged) const;
  // Puts a tensor by step in the order of the ragged rows.
  Tensor AsRagged(const Tensor& by_step) const;

 private:
  bool is_ragged() const { return ranks_.dims().rank() > 0; }

  const KernelContext& c_;
  std::vector<kernels::TimeStep> steps_;
  // Lists of row numbers, for the methods above. One step of all the sequences has none.
  Tensor starts_, rows_, order_, ranks_, earlier_rows_, positions_;
};

// The matrix product, at the program's precision, into memory that the caller has.
template <class T>
void MultiplyInto(const KernelContext& c, kernels::Factor<T> x, kernels::Factor<T> y, T* out) {
  const Products<T> product{x, y, out, 1, 1, c.precision()};
  c.Launch([product, dense = c.kernels<T>().dense.get()] { dense->Multiply(product, {}); });
}

// Does a time step for all the running sequences, with a call of a kernel for each of its parts.
template <class T>
struct BatchWorker {
  // About how many numbers a task reads for each cell of a state, which decides when threads pay.
  static constexpr int64_t kNumbersOfACell = 8;

  const KernelContext& c;
  int64_t count, width;

  void Multiply(const T* rows, const kernels::Factor<T>& weights, T* out) const {
    MultiplyInto<T>(c, {{rows, count, weights.rows()}}, weights, out);
  }
  void ForEachCell(const kernels::CellTask<T>& task) const {
    LaunchOnCells<T>(c, task, count, width, kNumbersOfACell);
  }
};

template <class T, class Layer>
void TimeSteps::Run(const Layer& layer) const {
  const int64_t count = std::ssize(steps_);
  if (count > 1) {
    const kernels::Timeline timeline{count, running_at_first(), rows_.numel(),
                                     starts_.data<int64_t>(), rows_.data<int64_t>()};
    if (c_.kernels<T>().dense->TryWhole({layer, timeline})) return;
  }
  for (int64_t turn = 0; turn < count; ++turn) {
    const kernels::TimeStep& step = steps_[Layer::kGoesBack ? count - 1 - turn : turn];
    layer.Step(step, BatchWorker<T>{c_, step.count, layer.cell.width});
  }
}

// Reads an attribute that holds an activation's name.
kernels::GateActivation GateActivationOf(const OpContext& c, Key attr);

// Checks Input and Weight, which hold that many gates side by side, and returns a gate's width.
int64_t CheckedStateWidth(const OpContext& c, int64_t gates);

// Checks that an input, if the op has it, has that shape.
void RequireShapeIfGiven(const OpContext& c, Key slot, const Dims& dims);

// The shape of a tensor with a row for each sequence of Input, which must have some.
Dims OneRowEach(const OpContext& c, int64_t width);

}  // namespace sparsefluid::operators
