#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

Dims KeptDims(const OpContext& c) {
  const Dims& x = c.Meta("X").dims;
  const int32_t k = c.Attr<int32_t>("k");
  Require(k > 0 && (x.back() == kUnknown || k <= x.back()), "k is ", k, ", but ", c.In("X"),
          " has shape ", x);
  return x.With(x.rank() - 1, k);
}

void Infer(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  VarMeta out =
      x.dims.rank() > 1 ? x.WithDims(KeptDims(c)) : VarMeta{.dtype = x.dtype, .dims = KeptDims(c)};
  c.SetOutput("Out", out);
  out.dtype = DType::kInt64;
  c.SetOutput("Indices", out);
}

template <class T>
struct Largest {
  explicit Largest(const KernelContext& c)
      : values(c.place(), DTypeOf<T>(), KeptDims(c)),
        columns(c.place(), DType::kInt64, KeptDims(c)) {
    const int last = values.dims().rank() - 1;
    const kernels::KeepLargest<T> task{c.Values("X").matrix<const T>(last), values.matrix<T>(last),
                                       columns.data<int64_t>()};
    c.kernels<T>().dense->ForEachRow(task, task.x.rows, task.x.width);
  }

  Tensor values, columns;
};

template <class T>
struct TopKKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Largest<T> largest(c);
    c.Set("Out", largest.values);
    if (c.Wants("Indices")) c.Set("Indices", largest.columns);
  }
};

template <class T>
struct TopKGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor columns = Largest<T>(c).columns;
    const Tensor grads = Tensor::Zeros(c.place(), DTypeOf<T>(), c.Meta("X").dims);
    const int last = grads.dims().rank() - 1;
    const kernels::ScatterColumns<T> task{c.Values("Out@GRAD").matrix<const T>(last),
                                          columns.data<int64_t>(), grads.matrix<T>(last)};
    c.kernels<T>().dense->ForEachCell(task, task.narrow.rows, task.narrow.width, 1);
    c.Set("X@GRAD", grads);
  }
};

}  // namespace

void RegisterTopK(OpRegistry& ops) {
  ops.Add("top_k",
          "The k largest along the last axis, descending. NaN is the largest, and of equals the "
          "first wins.")
      .Input("X", "The values, compared along the last axis.")
      .Output("Out", "Of X's shape, with `k` in place of its last size.")
      .Output("Indices", "Where they were, as int64.", {.optional = true})
      .Attr("k", int32_t{1}, "How many to keep.")
      .PerSample()
      .Infer(Infer)
      .FloatKernels<TopKKernel>();
  ops.AddGradient("top_k", {.of = {"X"}, .reads = {"X"}}).FloatKernels<TopKGradKernel>();
}

}  // namespace sparsefluid::operators
