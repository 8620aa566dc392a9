#include "paddle/operators/common/class_rows.h"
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
const T* FeaturesIfGiven(const KernelContext& c, Key slot) {
  return c.Has(slot) ? c.Values(slot).data<T>() : nullptr;
}

template <class T>
struct LayerNormKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const ClassRows<T> rows(c, AsMatrix(c), 1);
    const Tensor x = rows.Read("X");
    const Tensor y = rows.New();
    rows.ForEach(kernels::LayerNorm<T>{x.matrix<const T>(), T(c.Attr<double>("epsilon")),
                                       FeaturesIfGiven<T>(c, "Scale"),
                                       FeaturesIfGiven<T>(c, "Bias"), y.data<T>()});
    rows.Write("Y", y);
  }
};

template <class T>
struct LayerNormGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const ClassRows<T> rows(c, AsMatrix(c), 1);
    const Tensor x = rows.Read("X");
    const Tensor upstream = rows.Read("Y@GRAD");
    const Tensor grads = rows.New();
    const Tensor scale_terms = c.Wants("Scale@GRAD") ? rows.New() : Tensor();
    rows.ForEach(kernels::LayerNormGrad<T>{
        x.matrix<const T>(), T(c.Attr<double>("epsilon")), FeaturesIfGiven<T>(c, "Scale"),
        upstream.data<T>(), grads.data<T>(),
        scale_terms.defined() ? scale_terms.data<T>() : nullptr});

    const TensorMath<T> math(c);
    const Dims one_row = x.dims().With(0, 1);
    if (c.Wants("X@GRAD")) rows.Write("X@GRAD", grads);
    if (c.Wants("Scale@GRAD")) c.Set("Scale@GRAD", math.Reduce(scale_terms, one_row));
    if (c.Wants("Bias@GRAD")) c.Set("Bias@GRAD", math.Reduce(upstream, one_row));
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
      .Replayable()
      .Infer(InferLayerNorm)
      .FloatKernels<LayerNormKernel>();
  ops.AddGradient("layer_norm", {.of = {"X", "Scale", "Bias"}, .reads = {"X", "Scale"}})
      .FloatKernels<LayerNormGradKernel>();
}

}  // namespace sparsefluid::operators
