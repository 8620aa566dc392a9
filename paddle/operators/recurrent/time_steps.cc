#include "paddle/operators/recurrent/time_steps.h"

#include <algorithm>
#include <numeric>

#include "paddle/operators/common/pooling.h"
#include "paddle/operators/common/row_moves.h"

namespace sparsefluid::operators {

TimeSteps::TimeSteps(const KernelContext& c, const LoD& lod, bool is_reverse) : c_(c) {
  const std::vector<int64_t> offsets = lod.offsets().back();
  const auto length_of = [&](int64_t sequence) {
    return offsets[sequence + 1] - offsets[sequence];
  };
  const int64_t sequences = lod.sequence_count(), total = lod.row_count();
  int64_t longest = 0;
  for (int64_t i = 0; i < sequences; ++i) longest = std::max(longest, length_of(i));

  // The lists share one tensor, so that one copy takes them to a GPU.
  Tensor lists(CPUPlace(), DType::kInt64, {2 * sequences + 3 * total + longest + 1});
  int64_t* const order = lists.data<int64_t>();
  int64_t* const ranks = order + sequences;
  int64_t* const rows = ranks + sequences;
  int64_t* const earlier_rows = rows + total;
  int64_t* const positions = earlier_rows + total;
  int64_t* const starts = positions + total;
  starts[longest] = total;
  std::iota(order, order + sequences, 0);
  std::ranges::stable_sort(order, order + sequences, std::greater(), length_of);
  for (int64_t i = 0; i < sequences; ++i) ranks[order[i]] = i;
  for (int64_t time = 0, at = 0, count = sequences; at < total; ++time) {
    while (length_of(order[count - 1]) <= time) --count;
    steps_.push_back({at, count});
    starts[time] = at;
    for (int64_t i = 0; i < count; ++i, ++at) {
      rows[at] = is_reverse ? offsets[order[i] + 1] - 1 - time : offsets[order[i]] + time;
      earlier_rows[at] = time == 0 ? kernels::kNoSlot : rows[at] + (is_reverse ? 1 : -1);
      positions[rows[at]] = at;
    }
  }

  const Tensor placed = lists.IsOn(c.place()) ? lists : lists.CopyTo(c.place());
  const auto list_at = [&](const int64_t* first, int64_t count) {
    return placed.SliceRows(first - order, first - order + count);
  };
  order_ = list_at(order, running_at_first());
  ranks_ = list_at(ranks, sequences);
  rows_ = list_at(rows, total);
  earlier_rows_ = list_at(earlier_rows, total);
  positions_ = list_at(positions, total);
  starts_ = list_at(starts, longest + 1);
  for (kernels::TimeStep& step : steps_) step.rows = rows_.data<int64_t>() + step.start;
}

TimeSteps::TimeSteps(const KernelContext& c, int64_t count) : c_(c) {
  if (count > 0) steps_.push_back({0, count});
}

Tensor TimeSteps::InitialState(Key slot, int64_t width) const {
  if (!c_.Has(slot))
    return Tensor::Zeros(c_.place(), c_.Meta("Input").dtype, {running_at_first(), width});
  return is_ragged() ? Pick(c_, c_.Values(slot), order_) : c_.Values(slot);
}

Tensor TimeSteps::BySequence(const Tensor& state) const {
  return is_ragged() ? Pick(c_, state, ranks_) : state;
}

Tensor TimeSteps::PreviousStates(const Tensor& initial, const Tensor& ragged) const {
  if (!is_ragged()) return initial;
  Tensor previous = Pick(c_, ragged, earlier_rows_);
  CopyBytes(c_.place(), previous.raw(), c_.place(), initial.raw(), initial.bytes());
  return previous;
}

Tensor TimeSteps::AsRagged(const Tensor& by_step) const {
  return is_ragged() ? Pick(c_, by_step, positions_) : by_step;
}

kernels::GateActivation GateActivationOf(const OpContext& c, Key attr) {
  constexpr std::array kNames{"identity", "sigmoid", "tanh", "relu"};
  const std::string& name = c.Attr<std::string>(attr);
  const auto* const found = std::ranges::find(kNames, name);
  Require(found != kNames.end(), attr.text(), " must be identity, sigmoid, tanh or relu, not \"",
          name, "\"");
  return {static_cast<kernels::GateActivation::Kind>(found - kNames.begin())};
}

int64_t CheckedStateWidth(const OpContext& c, int64_t gates) {
  const Dims& weight = c.Meta("Weight").dims;
  const int64_t width =
      weight[0] != kUnknown || weight[1] == kUnknown ? weight[0] : weight[1] / gates;
  const int64_t all_gates = Dims{gates, width}.numel();
  Require(width != 0 && SizesFit(weight[1], all_gates), c.In("Weight"), " must be [width, ", gates,
          " * width], but has shape ", weight);
  Require(SizesFit(c.Meta("Input").dims[1], all_gates), c.In("Input"), " has shape ",
          c.Meta("Input").dims, ", but ", gates, " gates of width ", width, " need ", all_gates,
          " columns");
  return width;
}

void RequireShapeIfGiven(const OpContext& c, Key slot, const Dims& dims) {
  if (!c.Has(slot)) return;
  Require(c.Meta(slot).dims.Fits(dims), c.In(slot), " has shape ", c.Meta(slot).dims,
          ", but must have ", dims);
}

Dims OneRowEach(const OpContext& c, int64_t width) {
  return PooledMeta(c.Meta("Input"), c.In("Input")).dims.With(1, width);
}

}  // namespace sparsefluid::operators
