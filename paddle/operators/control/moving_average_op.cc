#include "paddle/framework/runtime/finite.h"
#include "paddle/kernels/dense_kernels.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

void InferMovingAverage(InferContext& c) {
  const double momentum = c.Attr<double>("momentum");
  Require(0 <= momentum && momentum <= 1, "momentum must be from 0 to 1, not ", momentum);
  RequireSameShape(c.In("Average"), c.In("X"));
  RequireOneNumber(c.In("Count"));
  c.SetOutput("Out", c.Meta("Average"));
}

template <class T>
struct MovingAverageKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Span<T> average = c.Updated("Out").span<T>();
    const kernels::MoveAverage<T> task{average.data, c.Values("X").data<T>(),
                                       c.Values("Count").data<T>(),
                                       static_cast<T>(c.Attr<double>("momentum")), c.gate()};
    c.kernels<T>().dense->ForEachRow(task, average.size, 1);
  }

  void CheckFinite(const KernelContext& c) const override {
    if (const std::optional<BadNumber> bad = FirstBadNumber(c.Values("X"))) {
      throw Error(ErrorKind::kNotFinite,
                  Str("this batch would put ", bad->text(), " in \"", c.In("Average").name,
                      "\", so the step was not taken"),
                  c.In("Average").name);
    }
  }
};

}  // namespace

void RegisterMovingAverage(OpRegistry& ops) {
  ops.Add("moving_average",
          "Moves a running statistic towards a batch's, unless the step has failed.")
      .Input("Average", "The running statistic.")
      .Input("X", "The batch's, of the same shape.", {.finite = true})
      .Input("Count", "One number: the batch's rows. If it is 0, nothing changes.")
      .Output("Out", "Normally Average itself.", {.updates = "Average"})
      .Attr("momentum", 0.9, "The share of the old value.")
      .PerSample()
      .Infer(InferMovingAverage)
      .NoGrad()
      .FloatKernels<MovingAverageKernel>();
}

}  // namespace sparsefluid::operators
