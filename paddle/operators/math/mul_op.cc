// `mul`, and `fused_mul`, which also adds a bias and applies an activation.
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

int RowDims(const OpContext& c, Key slot, Key attr) {
  const int32_t count = c.Attr<int32_t>(attr);
  Require(count > 0 && count < c.Meta(slot).dims.rank(), attr.text(), " is ", count, ", but ",
          c.In(slot), " has shape ", c.Meta(slot).dims);
  return count;
}

void InferMul(InferContext& c) {
  const Dims& x = c.Meta("X").dims;
  const Dims& y = c.Meta("Y").dims;
  const int x_split = RowDims(c, "X", "x_num_col_dims");
  const int y_split = RowDims(c, "Y", "y_num_col_dims");
  Require(SizesFit(x.Product(x_split, x.rank()), y.Product(0, y_split)), c.In("X"), " of shape ", x,
          " has ", x.Product(x_split, x.rank()), " columns, but ", c.In("Y"), " of shape ", y,
          " has ", y.Product(0, y_split), " rows");
  Dims dims = x.First(x_split);
  for (int axis = y_split; axis < y.rank(); ++axis) dims.Append(y[axis]);
  c.SetOutput("Out", c.Meta("X").WithDims(dims));
}

template <class T>
struct Factors {
  explicit Factors(const KernelContext& c)
      : x(c.Values("X").matrix<const T>(c.Attr<int32_t>("x_num_col_dims"))),
        y(c.Values("Y").matrix<const T>(c.Attr<int32_t>("y_num_col_dims"))) {}

  Matrix<const T> x, y;
};

template <class T>
struct MulKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto [x, y] = Factors<T>(c);
    c.Set("Out", TensorMath<T>(c).Product({x}, {y}));
  }
};

std::optional<kernels::FusedActivation> ActivationOf(const OpContext& c) {
  const std::string& name = c.Attr<std::string>("activation");
  if (name == "relu") return kernels::Relu{};
  if (name == "sigmoid") return kernels::Sigmoid{};
  Require(name.empty(), "there is no activation \"", name, "\"");
  return std::nullopt;
}

void InferFused(InferContext& c) {
  InferMul(c);
  const Dims& y = c.Meta("Y").dims;
  const Dims row = {y.Product(c.Attr<int32_t>("y_num_col_dims"), y.rank())};
  Require(!c.Has("Bias") || c.Meta("Bias").dims.Fits(row), "its bias must have shape ", row);
}

template <class T>
struct FusedMulKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto [x, y] = Factors<T>(c);
    const T* bias = c.Has("Bias") ? c.Values("Bias").data<T>() : nullptr;
    c.Set("Out", TensorMath<T>(c).Product({x}, {y}, {bias, ActivationOf(c)}));
  }
};

template <class T>
struct MulGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const auto [x, y] = Factors<T>(c);
    const Matrix<const T> grad{c.Values("Out@GRAD").data<T>(), x.rows, y.width};
    constexpr bool kTransposed = true;
    if (c.Wants("X@GRAD")) c.Set("X@GRAD", math.Product({grad}, {y, kTransposed}));
    if (c.Wants("Y@GRAD")) c.Set("Y@GRAD", math.Product({x, kTransposed}, {grad}));
  }
};

}  // namespace

void RegisterMul(OpRegistry& ops) {
  ops.Add("mul", "The matrix product of two tensors, each flattened to a matrix.")
      .Input("X", "The left factor.")
      .Input("Y", "The right factor.")
      .Output("Out", "X's leading dimensions and LoD, then Y's trailing dimensions.")
      .Attr("x_num_col_dims", int32_t{1}, "How many leading dimensions of X make its rows.")
      .Attr("y_num_col_dims", int32_t{1}, "The same for Y.")
      .PerSample()
      .Replayable()
      .Family(OpFamily::kProduct)
      .Infer(InferMul)
      .FloatKernels<MulKernel>();
  ops.AddGradient("mul", {.of = {"X", "Y"}, .reads = {"X", "Y"}}).FloatKernels<MulGradKernel>();
  ops.AddFusedTwin("mul")
      .Input("Bias", "Added to every row.", {.optional = true})
      .Attr("activation", std::string(), "relu, sigmoid or nothing.")
      .Infer(InferFused)
      .FloatKernels<FusedMulKernel>();
}

}  // namespace sparsefluid::operators
