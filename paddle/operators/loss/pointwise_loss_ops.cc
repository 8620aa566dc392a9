// Losses that compare each number with a label in the same position.
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// Each of these has an op's slots, and makes its formulas from its attributes.
struct LogLossOp {
  static constexpr Key kInput = "Predicted", kLabel = "Labels", kOutput = "Loss";
  static constexpr Key kInputGrad = "Predicted@GRAD", kOutputGrad = "Loss@GRAD";

  static auto Formulas(const OpContext& c) {
    const double epsilon = c.Attr<double>("epsilon");
    Require(epsilon >= 0, "epsilon must be at least 0, not ", epsilon);
    return std::pair{kernels::BinaryLogLoss{epsilon}, kernels::BinaryLogLossSlope{epsilon}};
  }
};

struct HuberLossOp {
  static constexpr Key kInput = "X", kLabel = "Y", kOutput = "Out";
  static constexpr Key kInputGrad = "X@GRAD", kOutputGrad = "Out@GRAD", kLabelGrad = "Y@GRAD";

  static auto Formulas(const OpContext& c) {
    const double delta = c.Attr<double>("delta");
    Require(delta > 0, "delta must be above 0, not ", delta);
    return std::pair{kernels::HuberLoss{delta}, kernels::HuberSlope{delta}};
  }
};

struct KlDivLossOp {
  static constexpr Key kInput = "X", kLabel = "Target", kOutput = "Loss";
  static constexpr Key kInputGrad = "X@GRAD", kOutputGrad = "Loss@GRAD";

  static auto Formulas(const OpContext& c) {
    Require(c.Attr<std::string>("reduction") == "none",
            "reduction must be \"none\"; reduce the result with another op");
    return std::pair{kernels::Divergence{}, kernels::DivergenceSlope{}};
  }
};

template <class Op>
struct PointwiseLoss {
  static void Infer(InferContext& c) {
    Op::Formulas(c);
    RequireSameShape(c.In(Op::kInput), c.In(Op::kLabel));
    c.SetOutput(Op::kOutput, c.Meta(Op::kInput));
  }

  template <class T>
  struct Kernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      c.Set(Op::kOutput, TensorMath<T>(c).Zip(Op::Formulas(c).first, c.Values(Op::kInput),
                                              c.Values(Op::kLabel)));
    }
  };

  template <class T>
  struct GradKernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      const TensorMath<T> math(c);
      const Tensor slopes =
          math.Zip(Op::Formulas(c).second, c.Values(Op::kInput), c.Values(Op::kLabel));
      const Tensor grads = math.Multiply(slopes, c.Values(Op::kOutputGrad));
      if (c.Wants(Op::kInputGrad)) c.Set(Op::kInputGrad, grads);
      if constexpr (kLabelLearns) {
        if (c.Wants(Op::kLabelGrad)) c.Set(Op::kLabelGrad, math.Scale(grads, -1));
      }
    }
  };

  // Completes a schema that has its attributes.
  static void Declare(OpRegistry& ops, OpSchema& schema, const std::string& input_doc) {
    const std::string input(Op::kInput.text());
    const std::string label(Op::kLabel.text());
    schema.Input(input, input_doc)
        .Input(label, "Of " + input + "'s shape." + (kLabelLearns ? "" : " It gets no gradient."))
        .Output(std::string(Op::kOutput.text()), "Of " + input + "'s shape.")
        .PerSample()
        .Replayable()
        .Chainable()
        .Infer(Infer)
        .template FloatKernels<Kernel>();
    GradientRules rules{.of = {input}, .reads = {input, label}};
    if (kLabelLearns) rules.of.push_back(label);
    ops.AddGradient(schema.type, rules).template FloatKernels<GradKernel>();
  }

  // True for a loss that depends only on the difference of its inputs.
  static constexpr bool kLabelLearns = requires { Op::kLabelGrad; };
};

}  // namespace

void RegisterPointwiseLosses(OpRegistry& ops) {
  PointwiseLoss<LogLossOp>::Declare(
      ops,
      ops.Add("log_loss", "The cross entropy of a yes or a no, element by element.")
          .Attr("epsilon", 1e-4, "Added to each probability before its log is taken."),
      "The probabilities of a yes.");
  PointwiseLoss<HuberLossOp>::Declare(
      ops,
      ops.Add("huber_loss", "Half of (X - Y) squared, but linear where they are far apart.")
          .Attr("delta", 1.0, "The distance from which the loss is linear.")
          .IgnoresOutput("Residual"),
      "The predictions.");
  PointwiseLoss<KlDivLossOp>::Declare(
      ops,
      ops.Add("kldiv_loss", "Target * (log(Target) - X), or 0 where Target is not positive.")
          .Attr("reduction", std::string("none"), "Must be \"none\"."),
      "The logs of probabilities.");
}

}  // namespace sparsefluid::operators
