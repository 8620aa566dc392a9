#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void Infer(InferContext& c) {
  const Dims& x = c.Meta("X").dims;
  const Dims& y = c.Meta("Y").dims;
  const bool trans_x = c.Attr<bool>("trans_x");
  const bool trans_y = c.Attr<bool>("trans_y");
  Require(trans_x ? x.rank() == 2 : x.rank() >= 2, c.In("X"), " has shape ", x, ", but must have ",
          trans_x ? "two dimensions to be transposed" : "at least two dimensions");
  const int64_t x_inner = trans_x ? x[0] : x.back();
  const int64_t y_inner = y[trans_y ? 1 : 0];
  Require(SizesFit(x_inner, y_inner), c.In("X"), " of shape ", x, " gives ", x_inner,
          " columns, but ", c.In("Y"), " of shape ", y, " gives ", y_inner, " rows");
  const int64_t columns = y[trans_y ? 0 : 1];
  c.SetOutput("Out", trans_x ? VarMeta{.dtype = c.Meta("X").dtype, .dims = {x[1], columns}}
                             : c.Meta("X").WithDims(x.With(x.rank() - 1, columns)));
}

template <class T>
kernels::Factor<T> FactorOf(const Tensor& values, bool transposed) {
  return {values.matrix<const T>(values.dims().rank() - 1), transposed};
}

template <class T>
kernels::Factor<T> Flipped(kernels::Factor<T> factor) {
  return {factor.matrix, !factor.transposed};
}

template <class T>
struct MatmulKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", TensorMath<T>(c).Product(FactorOf<T>(c.Values("X"), c.Attr<bool>("trans_x")),
                                          FactorOf<T>(c.Values("Y"), c.Attr<bool>("trans_y"))));
  }
};

template <class T>
struct MatmulGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto x = FactorOf<T>(c.Values("X"), c.Attr<bool>("trans_x"));
    const auto y = FactorOf<T>(c.Values("Y"), c.Attr<bool>("trans_y"));
    const auto grad = FactorOf<T>(c.Values("Out@GRAD"), false);
    // The gradient of a transposed factor is the transpose of a * b.
    const auto product = [&](kernels::Factor<T> a, kernels::Factor<T> b, bool transposed) {
      const TensorMath<T> math(c);
      return transposed ? math.Product(Flipped(b), Flipped(a)) : math.Product(a, b);
    };
    if (c.Wants("X@GRAD")) c.Set("X@GRAD", product(grad, Flipped(y), x.transposed));
    if (c.Wants("Y@GRAD")) c.Set("Y@GRAD", product(Flipped(x), grad, y.transposed));
  }
};

}  // namespace

void RegisterMatmul(OpRegistry& ops) {
  ops.Add("matmul_v2", "The product of X's last dimension with the matrix Y.")
      .Input("X", "")
      .Input("Y", "Not a batch of matrices.", {.rank = 2})
      .Output("Out", "Keeps X's LoD unless X is transposed.")
      .Attr("trans_x", false, "Transposes X, which must be a matrix, first.")
      .Attr("trans_y", false, "Transposes Y first.")
      .Infer(Infer)
      .FloatKernels<MatmulKernel>();
  ops.AddGradient("matmul_v2", {.of = {"X", "Y"}, .reads = {"X", "Y"}})
      .FloatKernels<MatmulGradKernel>();
}

}  // namespace sparsefluid::operators
