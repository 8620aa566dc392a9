#include <algorithm>

#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void InferSequenceMask(InferContext& c) {
  const int64_t given = c.Sizes("maxlen")[0];
  const int64_t width = given == kNotYet ? kUnknown : given;
  Require(width >= -1, "maxlen is ", width, ", but must be a size, or -1 for the longest");
  VarMeta out = c.Meta("X");
  out.dims.Append(width);
  out.dtype = DTypeWithFluidCode(c.Attr<int32_t>("out_dtype"));
  c.SetOutput("Y", out);
}

struct SequenceMaskKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor lengths = c.Ids("X");
    VarMeta& out = c.Out("Y").meta;
    const int last = out.dims.rank() - 1;
    if (out.dims[last] == kUnknown) {
      out.dims[last] = 0;
      for (const int64_t length : lengths.ToVector<int64_t>())
        out.dims[last] = std::max(out.dims[last], length);
    }
    const Tensor marks(c.place(), DType::kFloat32, out.dims);
    const kernels::MarkPrefixes<float> task{lengths.data<int64_t>(), marks.matrix<float>(last)};
    c.kernels<float>().dense->ForEachCell(task, task.out.rows, task.out.width, 1);
    c.Set("Y", Cast(c, marks, out.dtype));
  }
};

BatchRule SequenceMaskBatchRule(const OpDesc& op, const Dims& /*x*/) {
  if (AttrOf<int32_t>(op, "maxlen") != -1 || op.inputs.contains("MaxLenTensor")) return {};
  return {.refusal = "each rank would find a different longest length; give maxlen"};
}

}  // namespace

void RegisterSequenceMask(OpRegistry& ops) {
  ops.Add("sequence_mask", "Y[..., j] is 1 if j < X[...], and otherwise 0.")
      .Input("X", "The lengths of padded sequences.", {.elements = Elements::kIds})
      .Output("Y", "Of X's shape and LoD, with `maxlen` appended.")
      .Attr("maxlen", int32_t{-1}, "-1 for the largest length.")
      .Attr("out_dtype", FluidCodeOf(DType::kInt64), "As `fill_constant` numbers it.")
      .RunTimeSizes("maxlen", "MaxLenTensor")
      .Batch(SequenceMaskBatchRule)
      .Infer(InferSequenceMask)
      .NoGrad()
      .KernelForAnyType<SequenceMaskKernel>();
}

}  // namespace sparsefluid::operators
