#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void Infer(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const Argument& label = c.In("Label");
  const int last = x.dims.rank() - 1;
  if (c.Attr<bool>("soft_label")) {
    Require(label.meta.dtype == x.dtype, "with soft_label, ", label, " must be ", x.dtype, ", not ",
            label.meta.dtype);
    RequireSameShape(c.In("X"), label);
  } else {
    Require(!IsFloat(label.meta.dtype), label,
            " must be int64, or soft_label must be set, but it is ", label.meta.dtype);
    Require(label.meta.dims.Fits(x.dims.With(last, 1)) || label.meta.dims.Fits(x.dims.First(last)),
            label, " must have shape ", x.dims.With(last, 1), ", not ", label.meta.dims);
  }
  c.SetOutput("Y", x.WithDims(x.dims.With(last, 1)));
}

template <class T>
struct HardLabels {
  explicit HardLabels(const KernelContext& c)
      : classes(c.Ids("Label")),
        labels{classes.data<int64_t>(), {true, c.Attr<int32_t>("ignore_index")}},
        probabilities(c.Values("X").matrix<const T>(c.Meta("X").dims.rank() - 1)) {
    c.CheckIds(JustOne(c.In("Label")), classes.span<const int64_t>(), labels.ignored,
               labels.classes, IdCheck::kClassOf, c.In("X"), probabilities.width);
  }

  Tensor classes;
  kernels::Labels labels;
  Matrix<const T> probabilities;
};

template <class T>
struct CrossEntropyKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    if (c.Attr<bool>("soft_label")) {
      const TensorMath<T> math(c);
      const Tensor terms = math.Zip(kernels::LogLoss{}, c.Values("X"), c.Values("Label"));
      return c.Set("Y", math.Reduce(terms, c.Out("Y").meta.dims));
    }
    const HardLabels<T> hard(c);
    const kernels::LabelLoss<T> task{hard.probabilities, hard.labels, c.Allocate("Y").data<T>()};
    c.kernels<T>().dense->ForEachRow(task, hard.probabilities.rows, 1);
  }
};

template <class T>
struct CrossEntropyGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor& upstream = c.Values("Y@GRAD");
    if (c.Attr<bool>("soft_label")) {
      const TensorMath<T> math(c);
      const Tensor weights = math.Multiply(c.Values("Label"), upstream);
      return c.Set("X@GRAD", math.Zip(kernels::LogLossSlope{}, c.Values("X"), weights));
    }
    const HardLabels<T> hard(c);
    const Tensor grads = Tensor::Zeros(c.place(), DTypeOf<T>(), c.Meta("X").dims);
    const kernels::LabelLossGrad<T> task{hard.probabilities, hard.labels, upstream.data<T>(),
                                         grads.data<T>()};
    c.kernels<T>().dense->ForEachRow(task, hard.probabilities.rows, 1);
    c.Set("X@GRAD", grads);
  }
};

}  // namespace

void RegisterCrossEntropy(OpRegistry& ops) {
  ops.Add("cross_entropy", "-log of the label's probability; 1e20 where that is 0.")
      .Input("X", "Probabilities, with the classes along the last axis.")
      .Input("Label", "A class for each row. It gets no gradient.", {.elements = Elements::kAny})
      .Output("Y", "X's shape, with 1 in place of the classes.")
      .Attr("soft_label", false, "Label has X's shape and weighs every class.")
      .Attr("ignore_index", int32_t{-100}, "A class whose rows have no loss.")
      .Infer(Infer)
      .FloatKernels<CrossEntropyKernel>();
  ops.AddGradient("cross_entropy", {.of = {"X"}, .reads = {"X", "Label"}})
      .FloatKernels<CrossEntropyGradKernel>();
}

}  // namespace sparsefluid::operators
