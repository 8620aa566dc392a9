#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void InferSquaredL2Norm(InferContext& c) {
  c.SetOutput("Out", {.dtype = c.Meta("X").dtype, .dims = {1}});
}

template <class T>
struct SquaredNormKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor values = c.Meta("X").is_sparse() ? Merged<T>(c, c.In("X")).value : c.Values("X");
    c.Set("Out", math.Total(math.Map(kernels::Square{}, values)));
  }
};

}  // namespace

void RegisterSquaredL2Norm(OpRegistry& ops) {
  ops.Add("squared_l2_norm", "The sum of X's squares, for clipping gradients.")
      .Input("X", "Of a SelectedRows, repeated ids are added up first.", {.form = Form::kEither})
      .Output("Out", "Of shape [1].")
      .Batch({.kind = BatchRule::kSum})
      .Infer(InferSquaredL2Norm)
      .NoGrad()
      .FloatKernels<SquaredNormKernel>();
}

}  // namespace sparsefluid::operators
