// Ops that divide by a vector's length: `norm` and `cos_sim`.
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// Vectors along an axis, as their lengths and directions. One of no length has no direction.
template <class T>
struct Directions {
  Directions(const KernelContext& c, const Tensor& vectors, int axis, double epsilon = 0)
      : math(c) {
    const Tensor squares =
        math.Reduce(math.Map(kernels::Square{}, vectors), vectors.dims().With(axis, 1));
    lengths = math.Map(kernels::Sqrt{}, math.Map(kernels::Affine{1, epsilon}, squares));
    units = math.Zip(kernels::DivideOrZero{}, vectors, lengths);
  }

  // The vectors' gradient, from that of `units`.
  Tensor Back(const Tensor& grad) const {
    const Tensor along = math.Reduce(math.Multiply(grad, units), lengths.dims());
    return math.Zip(kernels::DivideOrZero{}, math.Subtract(grad, math.Multiply(units, along)),
                    lengths);
  }

  TensorMath<T> math;
  Tensor lengths, units;
};

int NormAxis(const OpContext& c) { return c.Meta("X").dims.Axis(c.Attr<int32_t>("axis")); }

void InferNorm(InferContext& c) {
  NormAxis(c);
  Require(c.Attr<double>("epsilon") >= 0, "epsilon cannot be ", c.Attr<double>("epsilon"));
  InferLikeX(c);
}

template <class T>
Directions<T> AlongAxis(const KernelContext& c) {
  return {c, c.Values("X"), NormAxis(c), c.Attr<double>("epsilon")};
}

template <class T>
struct NormKernel final : OpKernel {
  void Compute(KernelContext& c) const override { c.Set("Out", AlongAxis<T>(c).units); }
};

template <class T>
struct NormGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("X@GRAD", AlongAxis<T>(c).Back(c.Values("Out@GRAD")));
  }
};

void InferCosine(InferContext& c) {
  const Dims& x = c.Meta("X").dims;
  const Dims& y = c.Meta("Y").dims;
  Require(x.rank() >= 2 && (x.Fits(y) || x.With(0, 1).Fits(y)), c.In("X"), " of shape ", x, " and ",
          c.In("Y"), " of shape ", y, " must have like rows: equally many, or in Y just one");
  c.SetOutput("Out", c.Meta("X").WithDims({x[0], 1}));
}

template <class T>
Directions<T> OfRows(const KernelContext& c, Key slot) {
  const Dims& dims = c.Meta(slot).dims;
  return {c, c.Values(slot).Reshaped({dims[0], dims.row_size()}), 1};
}

template <class T>
struct CosineKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Tensor terms = math.Multiply(OfRows<T>(c, "X").units, OfRows<T>(c, "Y").units);
    c.Set("Out", math.Reduce(terms, c.Out("Out").meta.dims));
  }
};

template <class T>
struct CosineGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const auto x = OfRows<T>(c, "X");
    const auto y = OfRows<T>(c, "Y");
    const auto gradient = [&](const Directions<T>& own, const Directions<T>& other) {
      return own.Back(
          math.Reduce(math.Multiply(c.Values("Out@GRAD"), other.units), own.units.dims()));
    };
    if (c.Wants("X@GRAD")) c.Set("X@GRAD", gradient(x, y));
    if (c.Wants("Y@GRAD")) c.Set("Y@GRAD", gradient(y, x));
  }
};

}  // namespace

void RegisterNormOps(OpRegistry& ops) {
  ops.Add("norm", "X / sqrt(sum of X^2 along an axis + epsilon). The layer is `l2_normalize`.")
      .Input("X", "The vectors to normalize.")
      .Output("Out", "Of X's shape and LoD.")
      .Attr("axis", int32_t{1}, "The axis that the vectors lie along.")
      .Attr("epsilon", 1e-10, "Keeps a vector of zeros from being divided by zero.")
      .Ignores({"is_test"})
      .IgnoresOutput("Norm")
      .PerSample()
      .Infer(InferNorm)
      .FloatKernels<NormKernel>();
  ops.AddGradient("norm", {.of = {"X"}, .reads = {"X"}}).FloatKernels<NormGradKernel>();

  ops.Add("cos_sim", "The cosine of the angle between each pair of rows; 0 if either is all zeros.")
      .Input("X", "[rows, width].")
      .Input("Y", "Of X's shape, or one row.")
      .Output("Out", "[rows, 1], with X's LoD.")
      .IgnoresOutput("XNorm")
      .IgnoresOutput("YNorm")
      .PerSample()
      .Infer(InferCosine)
      .FloatKernels<CosineKernel>();
  ops.AddGradient("cos_sim", {.of = {"X", "Y"}, .reads = {"X", "Y"}})
      .FloatKernels<CosineGradKernel>();
}

}  // namespace sparsefluid::operators
