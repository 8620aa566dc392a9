// Functions of one number, applied to each.
#include <cmath>

#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// An op's attributes, in the order of their declaration.
class Coefficients {
 public:
  explicit Coefficients(const OpContext& c) : c_(c) {}

  double operator[](size_t i) const { return c_.Attr<double>(Key(c_.schema().attrs[i].name)); }
  bool flag() const { return c_.Attr<bool>(Key(c_.schema().attrs[0].name)); }

 private:
  const OpContext& c_;
};

// Also checks the coefficients.
using MakeFormula = kernels::UnaryFormula (*)(Coefficients);

template <class Formula>
kernels::UnaryFormula Plain(Coefficients /*none*/) {
  return Formula{};
}

template <class T>
struct FunctionKernel final : OpKernel {
  explicit FunctionKernel(MakeFormula formula) : make(formula) {}

  void Compute(KernelContext& c) const override {
    c.Set("Out", TensorMath<T>(c).Map(make(Coefficients(c)), c.Values("X")));
  }

  MakeFormula make;
};

template <class T>
struct FunctionGradKernel final : OpKernel {
  explicit FunctionGradKernel(MakeFormula formula) : make(formula) {}

  void Compute(KernelContext& c) const override {
    const Tensor& at = c.Values(c.RulesOf("X").shape_only ? Key("Out") : Key("X"));
    c.Set("X@GRAD", TensorMath<T>(c).MapGradient(make(Coefficients(c)), at, c.Values("Out@GRAD")));
  }

  MakeFormula make;
};

template <template <class> class K>
void AddKernelsOf(MakeFormula make, OpSchema& schema) {
  for (const DeviceKind device : {DeviceKind::kCpu, DeviceKind::kCuda}) {
    schema.Kernel(device, DType::kFloat32, std::make_shared<K<float>>(make));
    schema.Kernel(device, DType::kFloat64, std::make_shared<K<double>>(make));
  }
}

// What the formula's `Gradient` takes. A step function has none, and passes back zeros.
enum class SlopeFrom { kX, kOut, kNothing };

void MakeZeroGrad(GradBuilder& g) {
  g.Add({"fill_zeros_like", g.forward().inputs, {{"Out", g.InputGrads("X")}}});
}

template <MakeFormula Make>
OpSchema& AddFunction(OpRegistry& ops, const char* type, SlopeFrom source, const char* doc,
                      std::vector<AttrSchema> attrs = {}, InputRules rules = {}) {
  OpSchema& schema = ops.Add(type, doc)
                         .Input("X", "Of any shape.", rules)
                         .Output("Out", "Of X's shape and LoD.")
                         .PerSample()
                         .Replayable()
                         .Chainable()
                         .Infer([](InferContext& c) {
                           Make(Coefficients(c));
                           InferNumbersLikeX(c);
                         });
  schema.attrs = std::move(attrs);
  AddKernelsOf<FunctionKernel>(Make, schema);
  if (source == SlopeFrom::kNothing) return schema.Grad(MakeZeroGrad);
  const GradientRules gradient{.of = {"X"}, .reads = {source == SlopeFrom::kX ? "X" : "Out"}};
  AddKernelsOf<FunctionGradKernel>(Make, ops.AddGradient(type, gradient));
  return schema;
}

struct IntegerAbsKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const NumberMath<int64_t> math(c);
    SetCast(c, "Out", math.Map(kernels::Abs{}, math.Read("X")));
  }
};

namespace formulas {

using namespace kernels;

UnaryFormula OfPow(Coefficients a) {
  const double halves = 2 * a[0];
  if (halves == 4) return Square{};
  if (halves != std::trunc(halves) || std::abs(halves) > SmallPower::kMostHalves)
    return Power{a[0]};
  return SmallPower{static_cast<int>(halves)};
}

UnaryFormula OfLeakyRelu(Coefficients a) { return LeakyRelu{a[0]}; }
UnaryFormula OfElu(Coefficients a) { return Elu{a[0], 1}; }
UnaryFormula OfSelu(Coefficients a) { return Elu{a[0], a[1]}; }
UnaryFormula OfGelu(Coefficients a) { return a.flag() ? UnaryFormula(TanhGelu{}) : Gelu{}; }
UnaryFormula OfSwish(Coefficients a) { return Swish{a[0]}; }
UnaryFormula OfHardSigmoid(Coefficients a) { return HardSigmoid{a[0], a[1]}; }
UnaryFormula OfStanh(Coefficients a) { return ScaledTanh{a[0], a[1]}; }
UnaryFormula OfThresholdedRelu(Coefficients a) { return Shrink{-HUGE_VAL, a[0], 0}; }

UnaryFormula OfBrelu(Coefficients a) {
  Require(a[0] <= a[1], "t_min is ", a[0], ", but t_max is ", a[1]);
  return Clip{a[0], a[1]};
}

double Threshold(Coefficients a) {
  Require(a[0] >= 0, "its threshold cannot be ", a[0]);
  return a[0];
}

UnaryFormula OfRelu6(Coefficients a) { return Clip{0, Threshold(a)}; }
UnaryFormula OfSoftRelu(Coefficients a) { return Softplus{{-a[0], Threshold(a)}}; }
UnaryFormula OfMish(Coefficients a) { return Mish{Threshold(a)}; }
UnaryFormula OfHardSwish(Coefficients a) { return HardSwish{Threshold(a), a[1], a[2]}; }
UnaryFormula OfHardShrink(Coefficients a) { return Shrink{-a[0], Threshold(a), 0}; }
UnaryFormula OfSoftshrink(Coefficients a) { return Shrink{-a[0], Threshold(a), a[0]}; }

}  // namespace formulas

void RegisterUnaryMath(OpRegistry& ops) {
  using namespace formulas;
  using enum SlopeFrom;
  AddFunction<Plain<Exp>>(ops, "exp", kOut, "e to the power X.");
  AddFunction<Plain<Log>>(ops, "log", kX, "The natural logarithm.");
  AddFunction<Plain<Log1p>>(ops, "log1p", kX, "log(1 + X), accurate near 0.");
  AddFunction<Plain<Sqrt>>(ops, "sqrt", kOut, "The square root.");
  AddFunction<Plain<Rsqrt>>(ops, "rsqrt", kOut, "1 / sqrt(X).");
  AddFunction<Plain<Reciprocal>>(ops, "reciprocal", kOut, "1 / X.");
  AddFunction<Plain<Square>>(ops, "square", kX, "X * X.");
  AddFunction<OfPow>(ops, "pow", kX, "X to a power.", {{"factor", "The power.", 1.0}});
  AddFunction<Plain<Sin>>(ops, "sin", kX, "The sine.");
  AddFunction<Plain<Cos>>(ops, "cos", kX, "The cosine.");
  AddFunction<Plain<Asin>>(ops, "asin", kX, "The inverse sine.");
  AddFunction<Plain<Acos>>(ops, "acos", kX, "The inverse cosine.");
  AddFunction<Plain<Atan>>(ops, "atan", kX, "The inverse tangent.");
  AddFunction<Plain<Erf>>(ops, "erf", kX, "The error function.");
  AddFunction<Plain<Floor>>(ops, "floor", kNothing, "The greatest integer that is at most X.");
  AddFunction<Plain<Ceil>>(ops, "ceil", kNothing, "The least integer that is at least X.");
  AddFunction<Plain<Round>>(ops, "round", kNothing, "The nearest integer; of two, the even one.");
  AddFunction<Plain<Sign>>(ops, "sign", kNothing, "-1, 0 or 1. A SelectedRows keeps its rows.", {},
                           {.form = Form::kEither});
  OpSchema& abs = AddFunction<Plain<Abs>>(ops, "abs", kX, "The magnitude of floats or integers.",
                                          {}, {.elements = Elements::kNumber});
  AddKernelsOf<FunctionKernel>(Plain<Abs>, abs.KernelForAnyType<IntegerAbsKernel>());
}

void RegisterActivations(OpRegistry& ops) {
  using namespace formulas;
  using enum SlopeFrom;
  AddFunction<Plain<Relu>>(ops, "relu", kOut, "max(X, 0).").Family(OpFamily::kActivation);
  AddFunction<Plain<Sigmoid>>(ops, "sigmoid", kOut, "1 / (1 + exp(-X)).")
      .Family(OpFamily::kActivation);
  AddFunction<Plain<Tanh>>(ops, "tanh", kOut, "The hyperbolic tangent.");
  AddFunction<Plain<Softplus>>(ops, "softplus", kX, "log(1 + exp(X)), with no overflow.");
  AddFunction<Plain<LogSigmoid>>(ops, "logsigmoid", kX, "log(sigmoid(X)), with no underflow.");
  AddFunction<Plain<Softsign>>(ops, "softsign", kX, "X / (1 + abs(X)).");
  AddFunction<Plain<TanhShrink>>(ops, "tanh_shrink", kX, "X - tanh(X).");
  AddFunction<OfRelu6>(ops, "relu6", kOut, "X, held between 0 and a threshold.",
                       {{"threshold", "The upper bound.", 6.0}});
  AddFunction<OfBrelu>(ops, "brelu", kOut, "X, held between two bounds.",
                       {{"t_min", "The lower bound.", 0.0}, {"t_max", "The upper bound.", 24.0}});
  AddFunction<OfLeakyRelu>(ops, "leaky_relu", kX, "X if it is positive, and else alpha * X.",
                           {{"alpha", "The slope below 0.", 0.02}});
  AddFunction<OfElu>(ops, "elu", kX, "X if it is positive, and else alpha * (exp(X) - 1).",
                     {{"alpha", "The depth below 0.", 1.0}});
  AddFunction<OfSelu>(ops, "selu", kX, "scale * elu(X).",
                      {{"alpha", "That of `elu`.", 1.6732632}, {"scale", "The factor.", 1.050701}});
  AddFunction<OfGelu>(ops, "gelu", kX, "X * (1 + erf(X / sqrt(2))) / 2.",
                      {{"approximate", "Uses the usual approximation by tanh.", false}});
  AddFunction<OfSwish>(ops, "swish", kX, "X * sigmoid(beta * X).",
                       {{"beta", "The gate's steepness.", 1.0}});
  AddFunction<OfMish>(
      ops, "mish", kX, "X * tanh(softplus(X)).",
      {{"threshold", "Beyond it, the softplus is taken as X, or as exp(X) for a negative X.",
        20.0}});
  AddFunction<OfHardSigmoid>(ops, "hard_sigmoid", kOut, "clip(slope * X + offset, 0, 1).",
                             {{"slope", "The factor.", 0.2}, {"offset", "The value at 0.", 0.5}});
  AddFunction<OfHardSwish>(ops, "hard_swish", kX, "X * clip(X + offset, 0, threshold) / scale.",
                           {{"threshold", "The upper bound.", 6.0},
                            {"scale", "The divisor.", 6.0},
                            {"offset", "The shift.", 3.0}});
  AddFunction<OfStanh>(
      ops, "stanh", kX, "scale_b * tanh(scale_a * X).",
      {{"scale_a", "The inner factor.", 0.67}, {"scale_b", "The outer factor.", 1.7159}});
  AddFunction<OfSoftRelu>(ops, "soft_relu", kX, "softplus(clip(X, -threshold, threshold)).",
                          {{"threshold", "The bound.", 40.0}});
  AddFunction<OfThresholdedRelu>(ops, "thresholded_relu", kX,
                                 "X if it exceeds a threshold, and else 0.",
                                 {{"threshold", "The greatest X that gives 0.", 1.0}});
  AddFunction<OfHardShrink>(ops, "hard_shrink", kX, "X if abs(X) exceeds a threshold, and else 0.",
                            {{"threshold", "The greatest abs(X) that gives 0.", 0.5}});
  AddFunction<OfSoftshrink>(ops, "softshrink", kX, "X, moved towards 0 but not past it.",
                            {{"lambda", "How far it moves.", 0.5}});
}

// Alpha's shape at X's rank.
Dims SlopeDims(const OpContext& c) {
  const std::string& mode = c.Attr<std::string>("mode");
  Require(mode == "all" || mode == "channel" || mode == "element",
          "mode must be all, channel or element, not \"", mode, "\"");
  Dims dims = c.Meta("X").dims;
  Require(mode != "channel" || dims.rank() > 1, c.In("X"), " has no channels; its shape is ", dims);
  for (int axis = 0; axis < dims.rank(); ++axis) {
    if (axis == 0 || mode == "all" || (mode == "channel" && axis > 1)) dims[axis] = 1;
  }
  Require(SizesFit(dims.numel(), c.Meta("Alpha").dims.numel()), c.In("Alpha"), " must have ",
          dims.numel(), " numbers, but has shape ", c.Meta("Alpha").dims);
  return dims;
}

template <class T>
struct PreluKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor alpha = c.Values("Alpha").Reshaped(SlopeDims(c));
    c.Set("Out", TensorMath<T>(c).Zip(kernels::ParametricRelu{}, c.Values("X"), alpha));
  }
};

template <class T>
struct PreluGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor &x = c.Values("X"), &grad = c.Values("Out@GRAD");
    const Tensor alpha = c.Values("Alpha").Reshaped(SlopeDims(c));
    if (c.Wants("X@GRAD")) {
      const Tensor slope = math.Zip(kernels::FillWhere{1}, alpha, math.Map(kernels::Relu{}, x));
      c.Set("X@GRAD", math.Multiply(slope, grad));
    }
    if (!c.Wants("Alpha@GRAD")) return;
    const Tensor negative = math.Map(kernels::Clip{-HUGE_VAL, 0}, x);
    c.Set("Alpha@GRAD", math.Reduce(math.Multiply(negative, grad), alpha.dims()));
  }
};

}  // namespace

void RegisterActivationOps(OpRegistry& ops) {
  RegisterUnaryMath(ops);
  RegisterActivations(ops);
  ops.Add("prelu", "X if it is positive, and else Alpha * X.")
      .Input("X", "Of any shape.")
      .Input("Alpha", "The slopes below 0, in any shape.")
      .Output("Out", "Of X's shape and LoD.")
      .Attr("mode", std::string("all"),
            "One slope for `all`, for each `channel` of axis 1, or for each `element` of a row.")
      .PerSample()
      .Replayable()
      .Chainable()
      .Infer([](InferContext& c) {
        SlopeDims(c);
        InferLikeX(c);
      })
      .FloatKernels<PreluKernel>();
  ops.AddGradient("prelu", {.of = {"X", "Alpha"}, .reads = {"X", "Alpha"}})
      .FloatKernels<PreluGradKernel>();
}

}  // namespace sparsefluid::operators
