// Fluid's op also computes the batch's statistics and updates the running ones. Here reductions do
// the first, so that a job takes them over all ranks, and `moving_average` the second, so that it
// waits until the step has succeeded.
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// X's shape as [outer, channels, inner].
Dims AroundChannels(const OpContext& c) {
  const Dims& x = c.Meta("X").dims;
  const std::string& layout = c.Attr<std::string>("data_layout");
  Require(layout == "NCHW" || layout == "NHWC", "data_layout must be NCHW or NHWC, not \"", layout,
          "\"");
  Require(x.rank() >= 2, c.In("X"), " needs an axis of channels, but its shape is ", x);
  const int axis = layout == "NCHW" ? 1 : x.rank() - 1;
  return {x.Product(0, axis), x[axis], x.Product(axis + 1, x.rank())};
}

bool UsesRunningStatistics(const OpContext& c) { return c.Attr<bool>("is_test"); }
Key MeanSlotOf(const OpContext& c) { return UsesRunningStatistics(c) ? "Mean" : "BatchMean"; }
Key VarianceSlotOf(const OpContext& c) {
  return UsesRunningStatistics(c) ? "Variance" : "BatchVariance";
}

void InferBatchNorm(InferContext& c) {
  const int64_t channels = AroundChannels(c)[1];
  Require(c.Attr<double>("epsilon") >= 0, "epsilon cannot be ", c.Attr<double>("epsilon"));
  Require(UsesRunningStatistics(c) || !c.Attr<bool>("use_global_stats"),
          "use_global_stats needs is_test");
  for (const Key slot : {Key("Scale"), Key("Bias"), MeanSlotOf(c), VarianceSlotOf(c)}) {
    Require(c.Has(slot), "the input ", slot.text(), " is missing; use layers.batch_norm");
    Require(c.Meta(slot).dims.Fits({channels}), c.In(slot), " has shape ", c.Meta(slot).dims,
            ", but there are ", channels, " channels");
  }
  c.SetOutput("Y", c.Meta("X"));
}

template <class T>
struct ChannelScaling {
  explicit ChannelScaling(const KernelContext& c)
      : math(c), whole(AroundChannels(c)), by_channel{1, whole[1], 1} {
    const kernels::Affine padded{1, c.Attr<double>("epsilon")};
    variance = math.Map(padded, c.Values(VarianceSlotOf(c)).Reshaped(by_channel));
    spread = math.Map(kernels::Sqrt{}, variance);
    factor = math.Divide(c.Values("Scale").Reshaped(by_channel), spread);
  }

  // Not kept, so that a chain need not write it to memory.
  Tensor Centred(const KernelContext& c) const {
    return math.Subtract(c.Values("X").Reshaped(whole),
                         c.Values(MeanSlotOf(c)).Reshaped(by_channel));
  }

  TensorMath<T> math;
  Dims whole, by_channel;
  Tensor variance, spread, factor;
};

template <class T>
struct BatchNormKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const ChannelScaling<T> x(c);
    c.Set("Y", x.math.Zip(kernels::Add{}, x.math.Multiply(x.Centred(c), x.factor),
                          c.Values("Bias").Reshaped(x.by_channel)));
  }
};

template <class T>
struct BatchNormGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const ChannelScaling<T> x(c);
    const TensorMath<T>& math = x.math;
    const Tensor grad = c.Values("Y@GRAD").Reshaped(x.whole);
    const Tensor total = math.Reduce(grad, x.by_channel);
    const Tensor terms = math.Multiply(grad, x.Centred(c));
    const Tensor along = math.Reduce(terms, x.by_channel);
    if (c.Wants("X@GRAD")) c.Set("X@GRAD", math.Multiply(grad, x.factor));
    if (c.Wants("Bias@GRAD")) c.Set("Bias@GRAD", total);
    if (c.Wants("Scale@GRAD")) c.Set("Scale@GRAD", math.Divide(along, x.spread));
    const double sign = UsesRunningStatistics(c) ? 0 : -1;
    if (c.Wants("BatchMean@GRAD"))
      c.Set("BatchMean@GRAD", math.Scale(math.Multiply(total, x.factor), sign));
    if (c.Wants("BatchVariance@GRAD")) {
      c.Set("BatchVariance@GRAD",
            math.Scale(math.Divide(math.Multiply(along, x.factor), x.variance), sign / 2));
    }
  }
};

}  // namespace

void RegisterBatchNorm(OpRegistry& ops) {
  const InputRules running{.optional = true, .test_only = true};
  const InputRules of_batch{.optional = true, .training_only = true};
  ops.Add("batch_norm", "Standardizes each channel by given statistics, then scales and shifts it.")
      .Input("X", "Of two dimensions or more.")
      .Input("Scale", "One for each channel, as are the others.")
      .Input("Bias", "Added last.")
      .Input("Mean", "The running mean, for tests.", running)
      .Input("Variance", "The running variance, for tests.", running)
      .Input("BatchMean", "The mean of X, for training.", of_batch)
      .Input("BatchVariance", "The variance of X, for training.", of_batch)
      .Output("Y", "Of X's shape and LoD.")
      .Attr("epsilon", 1e-5, "Added to the variance.")
      .Attr("data_layout", std::string("NCHW"), "The channels are axis 1, or with NHWC the last.")
      .Attr("is_test", false, "Uses the running statistics.")
      .Attr("use_global_stats", false, "Needs is_test, which has a gradient too.")
      .Ignores({"momentum"})
      .IgnoresOutput("MeanOut")
      .IgnoresOutput("VarianceOut")
      .IgnoresOutput("SavedMean")
      .IgnoresOutput("SavedVariance")
      .PerSample()
      .Replayable()
      .Chainable()
      .Infer(InferBatchNorm)
      .FloatKernels<BatchNormKernel>();
  ops.AddGradient("batch_norm",
                  {.of = {"X", "Scale", "Bias", "BatchMean", "BatchVariance"},
                   .reads = {"X", "Scale", "Mean", "Variance", "BatchMean", "BatchVariance"}})
      .FloatKernels<BatchNormGradKernel>();
}

}  // namespace sparsefluid::operators
