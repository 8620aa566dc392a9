#include "paddle/operators/loss/labels.h"
#include "paddle/operators/tensor_math.h"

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

// The weight of every class.
template <class T>
Tensor Targets(const KernelContext& c) {
  if (c.Attr<bool>("soft_label")) return c.Values("Label");
  const Dims& dims = c.Meta("Logits").dims;
  const int axis = SoftmaxCrossEntropyAxis(c);
  const HardLabels hard(c, c.In("Logits"), axis);
  Tensor marks = Tensor::Zeros(c.place(), DTypeOf<T>(), dims);
  const kernels::MarkLabels<T> task{hard.labels, dims[axis], dims.Product(axis + 1, dims.rank()),
                                    marks.data<T>()};
  c.kernels<T>().dense->ForEachRow(task, hard.classes.numel(), 1);
  return marks;
}

template <class T>
struct LossKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Softmax<T> softmax(c, c.Values("Logits"), SoftmaxCrossEntropyAxis(c));
    const Tensor terms = math.Zip(kernels::WeighedSurprise{}, softmax.Logarithms(), Targets<T>(c));
    c.Set("Loss", math.Reduce(terms, c.Out("Loss").meta.dims));
    if (c.Wants("Softmax")) c.Set("Softmax", softmax.Probabilities());
  }
};

template <class T>
struct LossGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor& upstream = c.Values("Loss@GRAD");
    const Tensor weights = math.Multiply(Targets<T>(c), upstream);
    const Tensor chances =
        Softmax<T>(c, c.Values("Logits"), SoftmaxCrossEntropyAxis(c)).Probabilities();
    c.Set("Logits@GRAD",
          math.Subtract(math.Multiply(chances, math.Reduce(weights, upstream.dims())), weights));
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
      .FloatKernels<LossKernel>();
  ops.AddGradient("softmax_with_cross_entropy", {.of = {"Logits"}, .reads = {"Logits", "Label"}})
      .FloatKernels<LossGradKernel>();
}

}  // namespace sparsefluid::operators
