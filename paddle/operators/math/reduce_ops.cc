#include <algorithm>
#include <array>
#include <cmath>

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
  VarMeta x = c.Meta("X");
  const bool is_logical = c.RulesOf("X").elements == Elements::kAny;
  if (is_logical) RequireBool(c.In("X"));
  if (!is_logical) x.dtype = c.dtype();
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

OpSchema& AddReduction(OpRegistry& ops, const char* type, const char* doc, Elements elements) {
  return ops.Add(type, doc)
      .Input("X", elements == Elements::kNumber ? "Floats or integers." : "Of any shape.",
             {.elements = elements})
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
      const Dims dims = ResultDims(c, /*keep_dim=*/true);
      if constexpr (Averages) {
        c.Set("Out", TensorMath<T>(c).Mean(c.Values("X"), dims));
      } else {
        const NumberMath<T> math(c);
        SetCast(c, "Out", math.Reduce(math.Read("X"), dims));
      }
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
    OpSchema& schema =
        AddReduction(ops, type, doc, Averages ? Elements::kFloat : Elements::kNumber);
    schema.Batch(BatchRuleOf).Replayable().Chainable();
    if constexpr (Averages) {
      schema.FloatKernels<Kernel>();
    } else {
      schema.NumberKernels<Kernel>();
    }
    ops.AddGradient(type, {.of = {"X"}}).template FloatKernels<GradKernel>();
  }
};

// The output, or its gradient, at X's rank.
Tensor WithKeptAxes(const KernelContext& c, Key slot) {
  return c.Values(slot).Reshaped(ResultDims(c, /*keep_dim=*/true));
}

// Folds `x` down to `dims`, as `dtype`. If it is empty, each result is `identity`, or for
// an integer the nearest to that.
template <class T>
Tensor Folded(const KernelContext& c, const Tensor& x, const Dims& dims,
              const typename kernels::Formulas<T>::Fold& fold, double identity, DType dtype) {
  if (x.numel() > 0) return Cast(c, NumberMath<T>(c).Reduce(x, dims, fold), dtype);
  const Tensor zeros = Tensor::Zeros(c.place(), DType::kFloat64, dims);
  return Cast(c, NumberMath<double>(c).Map(kernels::Affine{1, identity}, zeros), dtype);
}

template <class Fold>
struct FoldOf {
  static constexpr double kIdentity =
      std::is_same_v<Fold, kernels::Multiply>
          ? 1
          : (std::is_same_v<Fold, kernels::Maximum> ? -HUGE_VAL : HUGE_VAL);

  template <class T>
  static Tensor Result(const KernelContext& c) {
    return Folded<T>(c, NumberMath<T>(c).Read("X"), ResultDims(c, /*keep_dim=*/true), Fold{},
                     kIdentity, c.dtype());
  }

  template <class T>
  struct Kernel final : OpKernel {
    void Compute(KernelContext& c) const override { c.Set("Out", Result<T>(c)); }
  };
};

template <class T>
struct ExtremeGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor is_extreme =
        math.Zip(kernels::Comparison{.equal = true}, c.Values("X"), WithKeptAxes(c, "Out"));
    c.Set("X@GRAD", math.Multiply(is_extreme, WithKeptAxes(c, "Out@GRAD")));
  }
};

// Each factor's slope is the product of the others. Zeros are counted, so that none is divided by.
template <class T>
struct ProductGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    using namespace kernels;
    const TensorMath<T> math(c);
    const Dims dims = ResultDims(c, /*keep_dim=*/true);
    const Tensor is_zero = math.Map(Affine{-1, 1}, math.Map(DiffersFrom{0}, c.Values("X")));
    const Tensor other_zeros = math.Subtract(math.Reduce(is_zero, dims), is_zero);
    const Tensor factors = math.Zip(Add{}, c.Values("X"), is_zero);
    const Tensor whole =
        math.Multiply(math.Reduce(factors, dims, Multiply{}), WithKeptAxes(c, "Out@GRAD"));
    c.Set("X@GRAD", math.Zip(FillWhere{0}, math.Divide(whole, factors), other_zeros));
  }
};

// As 0 and 1, all is the smallest and any is the largest.
template <bool All>
struct QuantifierKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto fold = All ? kernels::Reduction(kernels::Minimum{}) : kernels::Larger{};
    c.Set("Out", Folded<float>(c, NumberMath<float>(c).Read("X"), ResultDims(c, /*keep_dim=*/true),
                               fold, All ? 1 : 0, DType::kBool));
  }
};

// Whether any number is of the chosen kinds, or if both are chosen, whether none is.
template <bool Nan, bool Infinite>
struct NotFinite {
  template <class T>
  struct Kernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      using Float = std::conditional_t<std::is_integral_v<T>, float, T>;
      const NumberMath<Float> math(c);
      const Tensor marks = math.Map(kernels::MarkNotFinite{Nan, Infinite}, math.Read("X"));
      const Tensor any = math.Reduce(marks.Reshaped({marks.numel()}), {1}, kernels::Larger{});
      SetCast(c, "Out", Nan && Infinite ? math.Map(kernels::Affine{-1, 1}, any) : any);
    }
  };

  static void Register(OpRegistry& ops, const char* type, const char* doc) {
    ops.Add(type, doc)
        .Input("X", "Floats or integers.", {.elements = Elements::kNumber})
        .Output("Out", "One bool.")
        .Batch(
            {.kind = BatchRule::kFold, .folded_by = Nan && Infinite ? "reduce_all" : "reduce_any"})
        .Replayable()
        .Infer([](InferContext& c) { c.SetOutput("Out", {.dtype = DType::kBool, .dims = {1}}); })
        .NoGrad()
        .template NumberKernels<Kernel>();
  }
};

// exp(X) over exp of the maximum, so that nothing overflows. Numbers that are all -inf give zeros.
template <class T>
struct Odds {
  explicit Odds(const KernelContext& c)
      : math(c),
        shift(math.Map(kernels::FiniteOrZero{}, FoldOf<kernels::Maximum>::Result<T>(c))),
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
              "it reduces the first axis, whose rows the ranks share; only sums, means, extremes, "
              "all and any work across ranks"};
}

BatchRule AcrossRanks(const OpDesc& op, const Dims& x) {
  if (KeepsFirstAxis(op, x)) return {};
  return {.kind = BatchRule::kFold, .folded_by = op.type};
}

template <class Fold>
void RegisterExtreme(OpRegistry& ops, const char* type, const char* doc) {
  AddReduction(ops, type, doc, Elements::kNumber)
      .Batch(AcrossRanks)
      .Replayable()
      .template NumberKernels<FoldOf<Fold>::template Kernel>();
  ops.AddGradient(type, {.of = {"X"}, .reads = {"X", "Out"}}).FloatKernels<ExtremeGradKernel>();
}

template <bool All>
void RegisterQuantifier(OpRegistry& ops, const char* type, const char* doc) {
  AddReduction(ops, type, doc, Elements::kAny)
      .Batch(AcrossRanks)
      .Replayable()
      .NoGrad()
      .template KernelForAnyType<QuantifierKernel<All>>();
}

}  // namespace

void RegisterReduceOps(OpRegistry& ops) {
  Reduction<false>::Register(ops, "reduce_sum", "Sums over some axes.");
  Reduction<true>::Register(ops, "reduce_mean", "The mean over some axes; 0 if one is empty.");

  RegisterExtreme<kernels::Maximum>(
      ops, "reduce_max",
      "The largest over some axes: NaN if one is NaN, and -inf or the lowest integer if there is "
      "none. Each of equal maxima gets the whole gradient.");
  RegisterExtreme<kernels::Minimum>(
      ops, "reduce_min", "The smallest over some axes, as `reduce_max` gives the largest.");
  RegisterQuantifier<true>(ops, "reduce_all", "Whether all bools are true over some axes.");
  RegisterQuantifier<false>(ops, "reduce_any", "Whether any bool is true over some axes.");
  NotFinite<true, true>::Register(ops, "isfinite", "Whether all of X is finite.");
  NotFinite<true, false>::Register(ops, "isnan", "Whether X has a NaN. The layer is `has_nan`.");
  NotFinite<false, true>::Register(ops, "isinf",
                                   "Whether X has an infinity. The layer is `has_inf`.");

  AddReduction(ops, "reduce_prod", "The product over some axes.", Elements::kNumber)
      .Batch(WithinRows)
      .Replayable()
      .NumberKernels<FoldOf<kernels::Multiply>::Kernel>();
  ops.AddGradient("reduce_prod", {.of = {"X"}, .reads = {"X"}}).FloatKernels<ProductGradKernel>();

  AddReduction(ops, "reduce_logsumexp",
               "The log of the sum of exp(X) over some axes, with no overflow.", Elements::kFloat)
      .Batch(WithinRows)
      .FloatKernels<LogSumExpKernel>();
  ops.AddGradient("reduce_logsumexp", {.of = {"X"}, .reads = {"X"}})
      .FloatKernels<LogSumExpGradKernel>();
}

}  // namespace sparsefluid::operators
