#include "paddle/operators/common/pooling.h"
#include "paddle/operators/op.h"
#include "paddle/operators/sequence/sequence_math.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

kernels::Pooling PoolingOf(const OpContext& c) {
  return kernels::PoolingNamed(c.Attr<std::string>("pooltype"));
}

void InferSequencePool(InferContext& c) {
  Require(IsASum(PoolingOf(c)) || !c.Has("Weights"), "only SUM, AVERAGE and SQRT take Weights");
  if (c.Has("Weights")) RequireWeightsFor(c.In("Weights"), c.In("X"));
  c.SetOutput("Out", PooledMeta(c.Meta("X"), c.In("X")));
}

// X's values are kept for the gradient only when it needs them, since that prevents fusion.
void MakeSequencePoolGrad(GradBuilder& g) {
  const OpDesc& forward = g.forward();
  OpDesc op{"sequence_pool_grad", forward.inputs, {{"X@GRAD", g.InputGrads("X")}}, forward.attrs};
  op.inputs["Out@GRAD"] = g.OutputGrads("Out");
  bool needs_values = !IsASum(kernels::PoolingNamed(std::get<std::string>(op.attrs["pooltype"])));
  if (forward.inputs.contains("Weights")) {
    op.outputs["Weights@GRAD"] = g.InputGrads("Weights");
    needs_values = !op.outputs["Weights@GRAD"][0].empty();
  }
  if (needs_values) op.inputs["Values"] = op.inputs["X"];
  g.Add(op);
}

void InferSequencePoolGrad(InferContext& c) {
  if (c.Has("Values")) return RequireSameShape(c.In("Values"), c.In("X"));
  Require(IsASum(PoolingOf(c)) && !c.Wants("Weights@GRAD"), "this gradient needs Values");
}

template <class T>
struct SequencePoolKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", Pooled(c, c.Values("X"), BagsOf(c.Meta("X"), PoolingOf(c)),
                        static_cast<T>(c.Attr<double>("pad_value")),
                        c.Has("Weights") ? c.Values("Weights").data<T>() : nullptr));
  }
};

template <class T>
struct SequencePoolGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const kernels::Bags bags = BagsOf(c.Meta("X"), PoolingOf(c));
    if (!IsASum(bags.pooling)) return ToPickedRows(c, bags);
    const Dims& dims = c.Meta("X").dims;
    const Tensor spread = Spread<T>(c, c.Values("Out@GRAD"), bags, dims[0]);
    if (!c.Has("Weights")) return c.Set("X@GRAD", spread);

    const TensorMath<T> math(c);
    const Dims column = {dims[0], 1};
    const Tensor rows = spread.Reshaped({dims[0], dims.row_size()});
    if (c.Wants("X@GRAD")) {
      c.Set("X@GRAD", math.Multiply(rows, c.Values("Weights").Reshaped(column)));
    }
    if (c.Wants("Weights@GRAD")) {
      const Tensor terms = math.Multiply(rows, c.Values("Values").Reshaped(rows.dims()));
      c.Set("Weights@GRAD", math.Reduce(terms, column));
    }
  }

  static void ToPickedRows(const KernelContext& c, kernels::Bags bags) {
    const Matrix<const T> x = c.Values("Values").matrix<const T>();
    const Tensor grads = Tensor::Zeros(c.place(), DTypeOf<T>(), c.Meta("X").dims);
    const kernels::PickFromBagsGrad<T> task{bags, x, c.Values("Out@GRAD").data<T>(),
                                            grads.data<T>()};
    c.kernels<T>().dense->ForEachCell(task, bags.count(), x.width, 1 + x.rows / bags.offsets.size);
    c.Set("X@GRAD", grads);
  }
};

}  // namespace

void RegisterSequencePool(OpRegistry& ops) {
  ops.Add("sequence_pool", "Turns each sequence of X's innermost LoD level into one row.")
      .Input("X", "Rows, with a LoD.")
      .Input("Weights", "A factor for each row. AVERAGE and SQRT still go by the length.",
             {.optional = true})
      .Output("Out", "Keeps the outer levels.")
      .Attr("pooltype", std::string("AVERAGE"),
            "SUM, AVERAGE, SQRT for the sum over the root of the length, MAX, FIRST or LAST.")
      .Attr("pad_value", 0.0, "What an empty sequence gives.")
      .Ignores({"is_test"})
      .IgnoresOutput("MaxIndex")
      .PerSample()
      .Family(OpFamily::kPooling)
      .Infer(InferSequencePool)
      .Grad(MakeSequencePoolGrad)
      .FloatKernels<SequencePoolKernel>();
  ops.AddGradient("sequence_pool", {.of = {"X", "Weights"}, .reads = {"Weights"}})
      .Input("Values", "X again.", {.optional = true})
      .Infer(InferSequencePoolGrad)
      .FloatKernels<SequencePoolGradKernel>();
}

}  // namespace sparsefluid::operators
