#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

void InferTensorOfRows(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const Dims dims = x.rows != nullptr ? ValueDims(x) : x.dims.With(0, kUnknown);
  c.SetOutput("Out", {.dtype = x.dtype, .dims = dims});
}

}  // namespace

void RegisterGetTensorFromSelectedRows(OpRegistry& ops) {
  ops.Add("get_tensor_from_selected_rows", "The value of a SelectedRows, as a tensor.")
      .Input("X", "Its ids are left behind.", {.form = Form::kSparse})
      .Output("Out", "One row for each of X's ids.")
      .PerSample()
      .Infer(InferTensorOfRows)
      .KernelForAnyType<SameValuesKernel>();
  ops.AddGradient("get_tensor_from_selected_rows", {.of = {"X"}})
      .KernelForAnyType<SameValuesGradKernel>();
}

}  // namespace sparsefluid::operators
