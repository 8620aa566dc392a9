#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// X's shape as [samples, features].
Dims AsMatrix(const OpContext& c) {
  const Dims& x = c.Meta("X").dims;
  const int first = x.Axis(c.Attr<int32_t>("begin_norm_axis"));
  return {x.Product(0, first), x.Product(first, x.rank())};
}

void InferLayerNorm(InferContext& c) {
  const int64_t features = AsMatrix(c)[1];
  Require(c.Attr<double>("epsilon") >= 0, "epsilon cannot be ", c.Attr<double>("epsilon"));
  for (const char* slot : {"Scale", "Bias"}) {
    if (!c.Has(slot)) continue;
    Require(SizesFit(c.Meta(slot).dims.numel(), features), c.In(slot), " has shape ",
            c.Meta(slot).dims, ", but there are ", features, " features");
  }
  c.SetOutput("Y", c.Meta("X"));
}

template <class T>
struct Standardized {
  explicit Standardized(const KernelContext& c) : math(c), dims(AsMatrix(c)) {
    const Tensor x = c.Values("X").Reshaped(dims);
    const Tensor centred = math.Subtract(x, MeanOfRows(x));
    const Tensor variance = MeanOfRows(math.Map(kernels::Square{}, centred));
    spread = math.Map(kernels::Sqrt{},
                      math.Map(kernels::Affine{1, c.Attr<double>("epsilon")}, variance));
    values = math.Divide(centred, spread);
  }

  Tensor MeanOfRows(const Tensor& x) const { return math.Mean(x, dims.With(1, 1)); }
  Dims one_row() const { return dims.With(0, 1); }

  TensorMath<T> math;
  Dims dims;
  Tensor spread, values;
};

template <class T>
struct LayerNormKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Standardized<T> x(c);
    Tensor y = x.values;
    if (c.Has("Scale")) y = x.math.Multiply(y, c.Values("Scale").Reshaped(x.one_row()));
    if (c.Has("Bias")) y = x.math.Zip(kernels::Add{}, y, c.Values("Bias").Reshaped(x.one_row()));
    c.Set("Y", y);
  }
};

template <class T>
struct LayerNormGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Standardized<T> x(c);
    const TensorMath<T>& math = x.math;
    Tensor grad = c.Values("Y@GRAD").Reshaped(x.dims);
    if (c.Wants("Bias@GRAD")) c.Set("Bias@GRAD", math.Reduce(grad, x.one_row()));
    if (c.Wants("Scale@GRAD"))
      c.Set("Scale@GRAD", math.Reduce(math.Multiply(grad, x.values), x.one_row()));
    if (!c.Wants("X@GRAD")) return;
    if (c.Has("Scale")) grad = math.Multiply(grad, c.Values("Scale").Reshaped(x.one_row()));
    const Tensor along = math.Multiply(x.values, x.MeanOfRows(math.Multiply(grad, x.values)));
    c.Set("X@GRAD",
          math.Divide(math.Subtract(math.Subtract(grad, x.MeanOfRows(grad)), along), x.spread));
  }
};

}  // namespace

void RegisterLayerNorm(OpRegistry& ops) {
  ops.Add("layer_norm",
          "Gives each sample's features mean 0 and variance 1, then scales and shifts them.")
      .Input("X", "The values to normalize.")
      .Input("Scale", "One for each feature.", {.optional = true})
      .Input("Bias", "The same.", {.optional = true})
      .Output("Y", "Of X's shape and LoD.")
      .Attr("begin_norm_axis", int32_t{1}, "The features are the axes from this one on.")
      .Attr("epsilon", 1e-5, "Added to the variance.")
      .Ignores({"is_test"})
      .IgnoresOutput("Mean")
      .IgnoresOutput("Variance")
      .PerSample()
      .Infer(InferLayerNorm)
      .FloatKernels<LayerNormKernel>();
  ops.AddGradient("layer_norm", {.of = {"X", "Scale", "Bias"}, .reads = {"X", "Scale"}})
      .FloatKernels<LayerNormGradKernel>();
}

}  // namespace sparsefluid::operators
