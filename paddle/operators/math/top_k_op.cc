#include "paddle/kernels/dense_kernels.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

Dims KeptDims(const OpContext& c) {
  const Dims& x = c.Meta("X").dims;
  const int64_t k = c.Sizes("k")[0];
  if (k == kNotYet) return x.With(x.rank() - 1, kUnknown);
  Require(k > 0 && (x.back() == kUnknown || k <= x.back()), "k is ", k, ", but ", c.In("X"),
          " has shape ", x);
  return x.With(x.rank() - 1, k);
}

void InferTopK(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  VarMeta out =
      x.dims.rank() > 1 ? x.WithDims(KeptDims(c)) : VarMeta{.dtype = x.dtype, .dims = KeptDims(c)};
  c.SetOutput("Out", out);
  out.dtype = DType::kInt64;
  c.SetOutput("Indices", out);
}

// Into how many segments to cut each row, so that a few long rows keep the device busy.
int64_t SegmentsFor(Place place, int64_t rows, int64_t width, int64_t k) {
  const int64_t tasks = place.is_cpu() ? 16 : 1 << 16;
  const int64_t shortest =
      place.is_cpu() ? std::max<int64_t>(1 << 15, 256 * k) : std::max<int64_t>(128, 8 * k);
  return std::max<int64_t>(1, std::min(tasks / std::max<int64_t>(rows, 1), width / shortest));
}

// The largest of a row are among the largest of its segments. Those stay in their segments' order,
// so of equals the first still wins.
template <class T>
struct Largest {
  explicit Largest(const KernelContext& c) : values(c.Values("X")) {
    const int last = values.dims().rank() - 1;
    const int64_t k = KeptDims(c).back();
    for (int64_t segments = 0; segments != 1;) {
      const Matrix<const T> x = values.matrix<const T>(last);
      segments = SegmentsFor(c.place(), x.rows, x.width, k);
      const Tensor kept(c.place(), DTypeOf<T>(), values.dims().With(last, segments * k));
      const Tensor found(c.place(), DType::kInt64, kept.dims());
      const kernels::KeepLargest<T> task{x,
                                         {kept.data<T>(), x.rows * segments, k},
                                         found.data<int64_t>(),
                                         segments,
                                         columns.defined() ? columns.data<int64_t>() : nullptr};
      c.kernels<T>().dense->ForEachRow(task, x.rows * segments, x.width / segments);
      values = kept;
      columns = found;
    }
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
    const Tensor columns = c.Has("Indices") ? c.Ids("Indices") : Largest<T>(c).columns;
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
      .RunTimeSizes("k", "K")
      .Infer(InferTopK)
      .FloatKernels<TopKKernel>();
  ops.AddGradient("top_k", {.of = {"X"}, .reads = {"X"}})
      .Input("Indices", "The forward op's. Without them, it searches again.",
             {.elements = Elements::kIds, .optional = true})
      .FloatKernels<TopKGradKernel>();
}

}  // namespace sparsefluid::operators
