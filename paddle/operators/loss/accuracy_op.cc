#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void InferAccuracy(InferContext& c) {
  const int64_t rows = c.Meta("Indices").dims[0];
  const Dims& label = c.Meta("Label").dims;
  Require(label.Fits({rows, 1}) || label.Fits({rows}), c.In("Label"), " must have shape ",
          Dims{rows, 1}, ", not ", label);
  c.SetOutput("Accuracy", {.dims = {1}});
  for (const char* count : {"Correct", "Total"})
    c.SetOutput(count, {.dtype = DType::kInt32, .dims = {1}});
}

struct AccuracyKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<double> math(c);
    const Tensor guesses = c.Ids("Indices");
    const Tensor labels = c.Ids("Label");
    const Tensor hits(c.place(), DType::kFloat64, {labels.numel()});
    const kernels::MarkHits<double> task{guesses.matrix<const int64_t>(), labels.data<int64_t>(),
                                         hits.data<double>()};
    c.kernels<double>().dense->ForEachRow(task, hits.numel(), task.guesses.width);
    c.Set("Accuracy", Cast(c, math.Mean(hits, {1}), DType::kFloat32));
    if (c.Wants("Correct")) c.Set("Correct", Cast(c, math.Total(hits), DType::kInt32));
    if (c.Wants("Total")) c.row_kernels().Fill(c.Allocate("Total").raw_rows(), hits.numel());
  }
};

}  // namespace

void RegisterAccuracy(OpRegistry& ops) {
  ops.Add("accuracy", "The share of rows whose label is among their guesses; 0 if there are none.")
      .Input("Indices", "[rows, guesses], as top_k gives them.",
             {.elements = Elements::kIds, .rank = 2})
      .Input("Label", "One for each row.", {.elements = Elements::kIds})
      .Input("Out", "Unused, but Paddle needs it.",
             {.elements = Elements::kAny, .optional = true, .shape_only = true})
      .Output("Accuracy", "float32, of shape [1].")
      .Output("Correct", "How many, as int32.", {.optional = true})
      .Output("Total", "The rows, as int32.", {.optional = true})
      .Batch({.kind = BatchRule::kMean, .mean_output = "Accuracy", .mean_over = "Label"})
      .Infer(InferAccuracy)
      .NoGrad()
      .KernelForAnyType<AccuracyKernel>();
}

}  // namespace sparsefluid::operators
