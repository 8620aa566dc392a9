#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

void InferClearIf(InferContext& c) {
  RequireOneNumber(c.In("Condition"));
  VarMeta out = c.Meta("X");
  out.rows = nullptr;
  c.SetOutput("Out", out);
}

struct ClearIfKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const VarMeta& x = c.Meta("X");
    const bool clears = IsSet(c, "Condition");
    if (!x.is_sparse())
      return c.Set("Out", clears ? Tensor::Zeros(c.place(), x.dtype, x.dims) : c.Values("X"));
    if (!clears) return c.SetRows(c.Out("Out"), *x.rows, c.Values("X"));
    c.SetRows(c.Out("Out"), Tensor(c.place(), DType::kInt64, {0}), Tensor(c.place(), x.dtype, {0}));
  }
};

}  // namespace

void RegisterClearIf(OpRegistry& ops) {
  ops.Add("clear_if", "X, or if Condition is not 0, zeros: for a SelectedRows, no rows.")
      .Input("X", "A tensor or a SelectedRows.", {.form = Form::kEither})
      .Input("Condition", "One integer. On CUDA, the host waits for it.",
             {.elements = Elements::kIds})
      .Output("Out", "Of X's kind and shape.")
      .PerSample()
      .Infer(InferClearIf)
      .NoGrad()
      .KernelForAnyType<ClearIfKernel>();
}

}  // namespace sparsefluid::operators
