#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void MakeGrad(GradBuilder& g) {
  g.Add({"scale",
         {{"X", g.OutputGrads("Out")}},
         {{"Out", g.InputGrads("X")}},
         {{"scale", g.forward().attrs.at("scale")}}});
}

template <class T>
struct ScaleKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const kernels::Affine formula{c.Attr<double>("scale"), c.Attr<double>("bias"),
                                  c.Attr<bool>("bias_after_scale")};
    c.Set("Out", TensorMath<T>(c).Map(formula, c.Values("X")));
  }
};

}  // namespace

void RegisterScale(OpRegistry& ops) {
  ops.Add("scale", "scale * X + bias.")
      .Input("X", "A SelectedRows keeps its rows and height.", {.form = Form::kEither})
      .Output("Out", "")
      .Attr("scale", 1.0, "")
      .Attr("bias", 0.0, "")
      .Attr("bias_after_scale", true, "If false, scale * (X + bias).")
      .Infer(InferLikeX)
      .Grad(MakeGrad)
      .FloatKernels<ScaleKernel>();
}

}  // namespace sparsefluid::operators
