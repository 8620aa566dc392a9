#include "paddle/kernels/dense_kernels.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

void InferIncrement(InferContext& c) {
  Require(c.Meta("X").dtype == DType::kInt64, c.In("X"), " must be int64, not ", c.Meta("X").dtype);
  Require(c.Attr<double>("step") == 1, "step must be 1, not ", c.Attr<double>("step"));
  InferLikeX(c);
}

struct IncrementKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Span<int64_t> counters = c.Updated("Out").span<int64_t>();
    c.kernels<float>().dense->ForEachRow(kernels::CountUp{counters.data, c.gate()}, counters.size,
                                         1);
  }
};

}  // namespace

void RegisterIncrement(OpRegistry& ops) {
  ops.Add("increment", "Adds 1 to a counter, unless the step has failed.")
      .Input("X", "int64.", {.elements = Elements::kAny})
      .Output("Out", "Normally X itself.", {.updates = "X"})
      .Attr("step", 1.0, "Must be 1.")
      .PerSample()
      .Infer(InferIncrement)
      .NoGrad()
      .KernelForAnyType<IncrementKernel>();
}

}  // namespace sparsefluid::operators
