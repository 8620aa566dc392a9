// Functions of one number, applied to each.
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

template <class Formula>
Formula FormulaOf(const OpContext& c) {
  Formula formula{};
  if constexpr (requires { formula.exponent; }) formula.exponent = c.Attr<double>("factor");
  return formula;
}

template <class Formula>
struct Function {
  template <class T>
  struct Kernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      c.Set("Out", TensorMath<T>(c).Map(FormulaOf<Formula>(c), c.Values("X")));
    }
  };

  static OpSchema& Add(OpRegistry& ops, const char* type, const char* doc,
                       Form form = Form::kDense) {
    return ops.Add(type, doc)
        .Input("X", "Of any shape.", {.form = form})
        .Output("Out", "Of X's shape and LoD.")
        .PerSample()
        .Replayable()
        .Infer(InferLikeX)
        .template FloatKernels<Kernel>();
  }
};

enum class From { kX, kOut };

// `Formula` takes the op's input or its output, and the output's gradient.
template <class Formula, From Source>
struct Slope {
  static constexpr const char* kRead = Source == From::kX ? "X" : "Out";

  template <class T>
  struct Kernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      c.Set("X@GRAD",
            TensorMath<T>(c).Zip(FormulaOf<Formula>(c), c.Values(kRead), c.Values("Out@GRAD")));
    }
  };

  static void Add(OpRegistry& ops, const OpSchema& forward) {
    ops.AddGradient(forward.type, {.of = {"X"}, .reads = {kRead}}).template FloatKernels<Kernel>();
  }
};

template <class Formula, class Gradient, From Source>
OpSchema& AddFunction(OpRegistry& ops, const char* type, const char* doc) {
  OpSchema& schema = Function<Formula>::Add(ops, type, doc);
  Slope<Gradient, Source>::Add(ops, schema);
  return schema;
}

}  // namespace

void RegisterActivationOps(OpRegistry& ops) {
  using namespace kernels;
  AddFunction<Relu, ReluGrad, From::kOut>(ops, "relu", "max(X, 0).").Family(OpFamily::kActivation);
  AddFunction<Sigmoid, SigmoidGrad, From::kOut>(ops, "sigmoid", "1 / (1 + exp(-X)).")
      .Family(OpFamily::kActivation);
  AddFunction<Tanh, TanhGrad, From::kOut>(ops, "tanh", "The hyperbolic tangent.");
  AddFunction<Exp, Multiply, From::kOut>(ops, "exp", "e to the power X.");
  AddFunction<Log, LogGrad, From::kX>(ops, "log", "The natural logarithm.");
  AddFunction<Sqrt, SqrtGrad, From::kOut>(ops, "sqrt", "The square root.");
  AddFunction<Square, SquareGrad, From::kX>(ops, "square", "X * X.");
  AddFunction<Cos, CosGrad, From::kX>(ops, "cos", "The cosine.");
  Slope<PowerGrad, From::kX>::Add(
      ops, Function<Power>::Add(ops, "pow", "X to a power.").Attr("factor", 1.0, "The power."));
  Function<Floor>::Add(ops, "floor", "The greatest integer that is at most X.").NoGrad();
  Function<Sign>::Add(ops, "sign", "-1, 0 or 1. A SelectedRows keeps its rows.", Form::kEither)
      .NoGrad();
}

}  // namespace sparsefluid::operators
