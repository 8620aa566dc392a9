#include "paddle/operators/common/class_rows.h"
#include "paddle/operators/loss/labels.h"

namespace sparsefluid::operators {
namespace {

int SoftmaxCrossEntropyAxis(const OpContext& c) {
  return c.Meta("Logits").dims.Axis(c.Attr<int32_t>("axis"));
}

void InferSoftmaxCrossEntropy(InferContext& c) {
  c.SetOutput("Loss", CheckLabel(c, c.In("Logits"), SoftmaxCrossEntropyAxis(c),
                                 c.Attr<bool>("soft_label")));
  c.SetOutput("Softmax", c.Meta("Logits"));
}

// The Label, as the kernels take it.
template <class T>
struct LabelRows {
  LabelRows(const KernelContext& c, const ClassRows<T>& rows) {
    if (c.Attr<bool>("soft_label")) {
      memory = rows.Read("Label");
      targets.weights = memory.data<T>();
    } else {
      const HardLabels hard(c, c.In("Logits"), SoftmaxCrossEntropyAxis(c));
      memory = hard.classes;
      targets.labels = hard.labels;
    }
  }

  Tensor memory;
  kernels::Targets<T> targets{};
};

template <class T>
struct SoftmaxLossKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const ClassRows<T> rows(c, c.Meta("Logits").dims, SoftmaxCrossEntropyAxis(c));
    const LabelRows<T> label(c, rows);
    const Tensor logits = rows.Read("Logits");
    const Tensor chances = c.Wants("Softmax") ? rows.New() : Tensor();
    rows.ForEach(kernels::SoftmaxLoss<T>{logits.matrix<const T>(), label.targets,
                                         c.Allocate("Loss").data<T>(),
                                         chances.defined() ? chances.data<T>() : nullptr});
    if (chances.defined()) rows.Write("Softmax", chances);
  }
};

template <class T>
struct SoftmaxLossGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const ClassRows<T> rows(c, c.Meta("Logits").dims, SoftmaxCrossEntropyAxis(c));
    const LabelRows<T> label(c, rows);
    const Tensor chances = c.Has("Softmax") ? rows.Read("Softmax") : rows.New();
    if (!c.Has("Softmax")) {
      const Tensor logits = rows.Read("Logits");
      rows.ForEach(kernels::SoftmaxRows<T>{logits.matrix<const T>(), chances.data<T>(), false});
    }
    const Tensor grads = rows.New();
    rows.ForEach(kernels::SoftmaxLossGrad<T>{chances.matrix<const T>(), label.targets,
                                             c.Values("Loss@GRAD").data<T>(), grads.data<T>()});
    rows.Write("Logits@GRAD", grads);
  }
};

}  // namespace

void RegisterSoftmaxWithCrossEntropy(OpRegistry& ops) {
  AddLabel(ops.Add("softmax_with_cross_entropy",
                   "The cross entropy of softmax(Logits), with no underflow.")
               .Input("Logits", "The score of each class, before the softmax."))
      .Output("Loss", "Logits' shape, with 1 in place of the classes.")
      .Output("Softmax", "It passes no gradient back.", {.optional = true})
      .Attr("axis", int32_t{-1}, "Of the classes.")
      .Ignores({"numeric_stable_mode"})
      .PerSample()
      .Infer(InferSoftmaxCrossEntropy)
      .FloatKernels<SoftmaxLossKernel>();
  ops.AddGradient("softmax_with_cross_entropy", {.of = {"Logits"}, .reads = {"Logits", "Label"}})
      .Input("Softmax", "The forward op's, which is computed again if left out.",
             {.optional = true})
      .FloatKernels<SoftmaxLossGradKernel>();
}

}  // namespace sparsefluid::operators
