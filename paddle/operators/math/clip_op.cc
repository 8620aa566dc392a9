#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

kernels::Clip ClipOf(const OpContext& c) { return {c.Attr<double>("min"), c.Attr<double>("max")}; }

void InferClip(InferContext& c) {
  const auto [low, high] = ClipOf(c);
  Require(low <= high, "min is ", low, ", but max is ", high);
  VarMeta out = c.Meta("X");
  out.rows = nullptr;
  c.SetOutput("Out", out);
}

void InferClipGrad(InferContext& c) {
  Require(!c.Meta("X").is_sparse(), "clipping a SelectedRows has no gradient");
}

template <class T>
struct ClipKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    if (!c.Meta("X").is_sparse()) return c.Set("Out", math.Map(ClipOf(c), c.Values("X")));
    const SelectedRows merged = Merged<T>(c, c.In("X"));
    c.SetRows(c.Out("Out"), merged.rows, math.Map(ClipOf(c), merged.value));
  }
};

template <class T>
struct ClipGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("X@GRAD", TensorMath<T>(c).MapGradient(ClipOf(c), c.Values("X"), c.Values("Out@GRAD")));
  }
};

}  // namespace

void RegisterClip(OpRegistry& ops) {
  ops.Add("clip", "X, held between two bounds. Only what is strictly between them has a gradient.")
      .Input("X", "Of a SelectedRows, repeated ids are added up first.", {.form = Form::kEither})
      .Output("Out", "Of X's kind and shape.")
      .Attr("min", -HUGE_VAL, "The lower bound.")
      .Attr("max", HUGE_VAL, "The upper bound.")
      .PerSample()
      .Replayable()
      .Chainable()
      .Infer(InferClip)
      .FloatKernels<ClipKernel>();
  ops.AddGradient("clip", {.of = {"X"}, .reads = {"X"}})
      .Infer(InferClipGrad)
      .FloatKernels<ClipGradKernel>();
}

}  // namespace sparsefluid::operators
