#include "paddle/operators/common/pooling.h"
#include "paddle/operators/op.h"
#include "paddle/operators/sequence/sequence_math.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

using kernels::Pooling;

void InferSequenceSoftmax(InferContext& c) {
  RequireSequences(c.In("X"));
  InferLikeX(c);
}

// For each row, what its whole sequence pools to.
template <class T>
Tensor OfOwnSequence(const KernelContext& c, const Tensor& rows, Pooling pooling) {
  const Tensor pooled = Pooled<T>(c, rows, BagsOf(c.Meta("X"), pooling));
  return Spread<T>(c, pooled, BagsOf(c.Meta("X"), Pooling::kSum), rows.dims()[0]);
}

template <class T>
struct SequenceSoftmaxKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor& x = c.Values("X");
    const Tensor odds =
        math.Zip(kernels::ExpOfDifference{}, x, OfOwnSequence<T>(c, x, Pooling::kMax));
    c.Set("Out", math.Divide(odds, OfOwnSequence<T>(c, odds, Pooling::kSum)));
  }
};

template <class T>
struct SequenceSoftmaxGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor& out = c.Values("Out");
    const Tensor& grad = c.Values("Out@GRAD");
    const Tensor expected = OfOwnSequence<T>(c, math.Multiply(out, grad), Pooling::kSum);
    c.Set("X@GRAD", math.Multiply(out, math.Subtract(grad, expected)));
  }
};

}  // namespace

void RegisterSequenceSoftmax(OpRegistry& ops) {
  ops.Add("sequence_softmax", "A softmax down each column of each innermost sequence.")
      .Input("X", "Scores, with a LoD.")
      .Output("Out", "Of X's shape and LoD.")
      .Ignores({"is_test", "data_format"})
      .PerSample()
      .Infer(InferSequenceSoftmax)
      .FloatKernels<SequenceSoftmaxKernel>();
  ops.AddGradient("sequence_softmax", {.of = {"X"}, .reads = {"Out"}})
      .FloatKernels<SequenceSoftmaxGradKernel>();
}

}  // namespace sparsefluid::operators
