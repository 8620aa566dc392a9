#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

struct FillZerosLikeKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor out = c.Allocate("Out");
    SetBytes(c.place(), out.raw(), 0, out.bytes());
  }
};

}  // namespace

void RegisterFillZerosLike(OpRegistry& ops) {
  ops.Add("fill_zeros_like", "The gradient of something that the loss does not depend on.")
      .Input("X", "Only its shape is read.",
             {.form = Form::kEither, .elements = Elements::kAny, .shape_only = true})
      .Output("Out", "Zeros, with X's shape and its LoD or rows.")
      .PerSample()
      .Infer(InferLikeX)
      .NoGrad()
      .KernelForAnyType<FillZerosLikeKernel>();
}

}  // namespace sparsefluid::operators
