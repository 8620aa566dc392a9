#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void InferSigmoidCrossEntropy(InferContext& c) {
  RequireSameShape(c.In("X"), c.In("Label"));
  InferLikeX(c);
}

// The loss or its slope, for each element.
template <class T, class Formula>
Tensor Evaluate(const KernelContext& c) {
  const TensorMath<T> math(c);
  const double ignored = c.Attr<int32_t>("ignore_index");
  const Tensor& label = c.Values("Label");
  Tensor each = math.Zip(Formula{ignored}, c.Values("X"), label);
  if (!c.Attr<bool>("normalize")) return each;
  const Tensor count = math.Total(math.Map(kernels::DiffersFrom{ignored}, label));
  return math.Zip(kernels::DivideByAtLeastOne{}, each.Reshaped({each.numel()}), count)
      .Reshaped(each.dims());
}

template <class T>
struct LogisticLossKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", Evaluate<T, kernels::LogisticLoss>(c));
  }
};

template <class T>
struct LogisticLossGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor slope = Evaluate<T, kernels::LogisticLossSlope>(c);
    c.Set("X@GRAD", TensorMath<T>(c).Multiply(slope, c.Values("Out@GRAD")));
  }
};

BatchRule SigmoidCrossEntropyBatchRule(const OpDesc& op, const Dims& /*x*/) {
  if (!AttrOf<bool>(op, "normalize")) return {};
  return {.refusal =
              "normalize would count one rank's labels alone; divide by a reduce_sum instead"};
}

}  // namespace

void RegisterSigmoidCrossEntropyWithLogits(OpRegistry& ops) {
  ops.Add("sigmoid_cross_entropy_with_logits", "The log loss of sigmoid(X), element by element.")
      .Input("X", "Logits.")
      .Input("Label", "From 0 to 1, in X's shape. It gets no gradient.")
      .Output("Out", "The loss of each number, in X's shape.")
      .Attr("ignore_index", int32_t{-100}, "A label whose elements have no loss.")
      .Attr("normalize", false, "Divides by the number of elements that are not ignored.")
      .Batch(SigmoidCrossEntropyBatchRule)
      .Chainable()
      .Infer(InferSigmoidCrossEntropy)
      .FloatKernels<LogisticLossKernel>();
  ops.AddGradient("sigmoid_cross_entropy_with_logits", {.of = {"X"}, .reads = {"X", "Label"}})
      .FloatKernels<LogisticLossGradKernel>();
}

}  // namespace sparsefluid::operators
