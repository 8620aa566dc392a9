#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void InferCast(InferContext& c) {
  VarMeta out = c.Meta("X");
  out.dtype = DTypeWithFluidCode(c.Attr<int32_t>("out_dtype"));
  c.SetOutput("Out", out);
}

void MakeCastGrad(GradBuilder& g) {
  g.Add({"cast",
         {{"X", g.OutputGrads("Out")}},
         {{"Out", g.InputGrads("X")}},
         {{"out_dtype", FluidCodeOf(g.Input("X").dtype)}}});
}

struct CastKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", Cast(c, c.Values("X"), c.Out("Out").meta.dtype));
  }
};

}  // namespace

void RegisterCast(OpRegistry& ops) {
  ops.Add("cast",
          "X in another type. A float goes towards zero and stops at an integer's limits; NaN "
          "gives 0. As a bool, all but 0 is true.")
      .Input("X", "Of any type.", {.elements = Elements::kAny})
      .Output("Out", "X's values in the new type.")
      .Attr("out_dtype", FluidCodeOf(DType::kFloat32), "As `dtype` of fill_constant.")
      .Attr("in_dtype", int32_t{-1}, "Unused, but Paddle needs it.")
      .PerSample()
      .Replayable()
      .Infer(InferCast)
      .Grad(MakeCastGrad)
      .KernelForAnyType<CastKernel>();
}

}  // namespace sparsefluid::operators
