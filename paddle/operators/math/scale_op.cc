#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void InferScale(InferContext& c) {
  if (c.Has("ScaleTensor")) RequireOneNumber(c.In("ScaleTensor"));
  RequireWholeForIntegers(c, "scale");
  RequireWholeForIntegers(c, "bias");
  InferNumbersLikeX(c);
}

void MakeScaleGrad(GradBuilder& g) {
  const OpDesc& forward = g.forward();
  if (forward.inputs.contains("ScaleTensor") && !g.InputGrads("ScaleTensor")[0].empty()) {
    FailIn(forward, "ScaleTensor cannot take a gradient; use elementwise_mul");
  }
  OpDesc op{"scale",
            forward.inputs,
            {{"Out", g.InputGrads("X")}},
            {{"scale", forward.attrs.at("scale")}}};
  op.inputs["X"] = g.OutputGrads("Out");
  g.Add(op);
}

template <class T>
struct ScaleKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const NumberMath<T> math(c);
    const double bias = c.Attr<double>("bias");
    const bool after = c.Attr<bool>("bias_after_scale");
    Tensor x = math.Read("X");
    if (!c.Has("ScaleTensor")) {
      return SetCast(c, "Out", math.Map(kernels::Affine{c.Attr<double>("scale"), bias, after}, x));
    }
    if (bias != 0 && !after) x = math.Map(kernels::Affine{1, bias}, x);
    if (x.numel() > 0)
      x = math.Multiply(x.Reshaped({x.numel()}), math.Read("ScaleTensor").Reshaped({1}));
    SetCast(c, "Out", bias != 0 && after ? math.Map(kernels::Affine{1, bias}, x) : x);
  }
};

}  // namespace

void RegisterScale(OpRegistry& ops) {
  ops.Add("scale", "scale * X + bias, of floats or integers.")
      .Input("X", "A SelectedRows keeps its rows and height.",
             {.form = Form::kEither, .elements = Elements::kNumber})
      .Input("ScaleTensor", "One number, in place of `scale`. It gets no gradient.",
             {.elements = Elements::kNumber, .optional = true})
      .Output("Out", "Of X's kind and shape.")
      .Attr("scale", 1.0, "The factor.")
      .Attr("bias", 0.0, "The number that is added.")
      .Attr("bias_after_scale", true, "If false, scale * (X + bias).")
      .PerSample()
      .Replayable()
      .Chainable()
      .Infer(InferScale)
      .Grad(MakeScaleGrad)
      .NumberKernels<ScaleKernel>();
}

}  // namespace sparsefluid::operators
