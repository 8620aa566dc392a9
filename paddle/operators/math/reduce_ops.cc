#include <algorithm>
#include <array>
#include <limits>

#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

using AxisFlags = std::array<bool, Dims::kMaxRank>;

AxisFlags SummedAxes(const OpContext& c) {
  const auto& axes = c.Attr<std::vector<int32_t>>("dim");
  AxisFlags summed{};
  if (c.Attr<bool>("reduce_all") || axes.empty()) {
    summed.fill(true);
  } else {
    for (const int32_t axis : axes) summed[c.Meta("X").dims.Axis(axis)] = true;
  }
  return summed;
}

Dims ResultDims(const OpContext& c, bool keep_dim) {
  const Dims& x = c.Meta("X").dims;
  const AxisFlags summed = SummedAxes(c);
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!summed[axis] || keep_dim) dims.Append(summed[axis] ? 1 : x[axis]);
  }
  return dims.rank() > 0 ? dims : Dims{1};
}

void InferReduce(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const int32_t out_dtype = c.Attr<int32_t>("out_dtype");
  Require(out_dtype == -1 || out_dtype == FluidCodeOf(x.dtype), "out_dtype is ", out_dtype,
          ", but the result has the dtype of ", c.In("X"), ", ", x.dtype, "; cast that first");
  const Dims dims = ResultDims(c, c.Attr<bool>("keep_dim"));
  c.SetOutput("Out", SummedAxes(c)[0] ? VarMeta{.dtype = x.dtype, .dims = dims} : x.WithDims(dims));
}

bool KeepsFirstAxis(const OpDesc& op, const Dims& x) {
  const auto& axes = AttrOf<std::vector<int32_t>>(op, "dim");
  const bool takes_all = AttrOf<bool>(op, "reduce_all") || axes.empty();
  const auto is_first = [&](int32_t axis) { return x.Axis(axis) == 0; };
  return !takes_all && std::none_of(axes.begin(), axes.end(), is_first);
}

OpSchema& AddReduction(OpRegistry& ops, const char* type, const char* doc) {
  return ops.Add(type, doc)
      .Input("X", "Of any shape.")
      .Output("Out", "Of shape [1] if no axis is left. Keeps X's LoD if it keeps axis 0.")
      .Attr("dim", std::vector<int32_t>{0}, "The axes.")
      .Attr("keep_dim", false, "Keeps them, with size 1.")
      .Attr("reduce_all", false, "Takes every axis, whatever `dim` says.")
      .Attr("out_dtype", int32_t{-1}, "Must be -1, or X's dtype as `fill_constant` numbers it.")
      .Ignores({"in_dtype"})
      .Infer(InferReduce);
}

template <bool Averages>
struct Reduction {
  template <class T>
  struct Kernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      const TensorMath<T> math(c);
      const Dims dims = ResultDims(c, /*keep_dim=*/true);
      c.Set("Out", Averages ? math.Mean(c.Values("X"), dims) : math.Reduce(c.Values("X"), dims));
    }
  };

  template <class T>
  struct GradKernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      const TensorMath<T> math(c);
      const Dims& x = c.Meta("X").dims;
      Tensor grad = c.Values("Out@GRAD").Reshaped(ResultDims(c, /*keep_dim=*/true));
      if (Averages && x.numel() > 0) {
        grad = math.Scale(grad, static_cast<double>(grad.numel()) / static_cast<double>(x.numel()));
      }
      c.Set("X@GRAD", math.Expand(grad, x));
    }
  };

  static BatchRule BatchRuleOf(const OpDesc& op, const Dims& x) {
    return {.kind = Averages ? BatchRule::kMean : BatchRule::kSum,
            .keeps_first_axis = KeepsFirstAxis(op, x)};
  }

  static void Register(OpRegistry& ops, const char* type, const char* doc) {
    AddReduction(ops, type, doc).Batch(BatchRuleOf).Replayable().template FloatKernels<Kernel>();
    ops.AddGradient(type, {.of = {"X"}}).template FloatKernels<GradKernel>();
  }
};

// The output, or its gradient, at X's rank.
Tensor WithKeptAxes(const KernelContext& c, Key slot) {
  return c.Values(slot).Reshaped(ResultDims(c, /*keep_dim=*/true));
}

template <class T>
Tensor Maxima(const KernelContext& c) {
  const TensorMath<T> math(c);
  const Tensor& x = c.Values("X");
  const Tensor maxima = math.Reduce(x, ResultDims(c, /*keep_dim=*/true), kernels::Maximum{});
  return x.numel() > 0
             ? maxima
             : math.Map(kernels::Affine{1, -std::numeric_limits<double>::infinity()}, maxima);
}

template <class T>
struct MaxKernel final : OpKernel {
  void Compute(KernelContext& c) const override { c.Set("Out", Maxima<T>(c)); }
};

template <class T>
struct MaxGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor is_largest = math.Zip(kernels::Equals{}, c.Values("X"), WithKeptAxes(c, "Out"));
    c.Set("X@GRAD", math.Multiply(is_largest, WithKeptAxes(c, "Out@GRAD")));
  }
};

// exp(X) over exp of the maximum, so that nothing overflows. Numbers that are all -inf give zeros.
template <class T>
struct Odds {
  explicit Odds(const KernelContext& c)
      : math(c),
        shift(math.Map(kernels::FiniteOrZero{}, Maxima<T>(c))),
        each(math.Zip(kernels::ExpOfDifference{}, c.Values("X"), shift)),
        total(math.Reduce(each, shift.dims())) {}

  TensorMath<T> math;
  Tensor shift, each, total;
};

template <class T>
struct LogSumExpKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto [math, shift, each, total] = Odds<T>(c);
    c.Set("Out", math.Zip(kernels::Add{}, math.Map(kernels::Log{}, total), shift));
  }
};

template <class T>
struct LogSumExpGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto [math, shift, each, total] = Odds<T>(c);
    const Tensor factor = math.Zip(kernels::DivideOrZero{}, WithKeptAxes(c, "Out@GRAD"), total);
    c.Set("X@GRAD", math.Multiply(each, factor));
  }
};

BatchRule WithinRows(const OpDesc& op, const Dims& x) {
  if (KeepsFirstAxis(op, x)) return {};
  return {.refusal =
              "it reduces the first axis, whose rows the ranks share; only sums and means "
              "work across ranks"};
}

}  // namespace

void RegisterReduceOps(OpRegistry& ops) {
  Reduction<false>::Register(ops, "reduce_sum", "Sums over some axes.");
  Reduction<true>::Register(ops, "reduce_mean", "The mean over some axes; 0 if one is empty.");

  AddReduction(ops, "reduce_max",
               "The largest over some axes: NaN if one is NaN, and -inf if there is none. Each of "
               "equal maxima gets the whole gradient.")
      .Batch(WithinRows)
      .FloatKernels<MaxKernel>();
  ops.AddGradient("reduce_max", {.of = {"X"}, .reads = {"X", "Out"}}).FloatKernels<MaxGradKernel>();

  AddReduction(ops, "reduce_logsumexp",
               "The log of the sum of exp(X) over some axes, with no overflow.")
      .Batch(WithinRows)
      .FloatKernels<LogSumExpKernel>();
  ops.AddGradient("reduce_logsumexp", {.of = {"X"}, .reads = {"X"}})
      .FloatKernels<LogSumExpGradKernel>();
}

}  // namespace sparsefluid::operators
