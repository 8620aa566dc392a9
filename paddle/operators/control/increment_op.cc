#include "paddle/kernels/dense_kernels.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

void InferIncrement(InferContext& c) {
  Require(c.Meta("X").dtype != DType::kUInt64, c.In("X"), " cannot be uint64");
  RequireWholeForIntegers(c, "step");
  InferLikeX(c);
}

template <class T>
void CountUpAs(const KernelContext& c) {
  using Float = std::conditional_t<std::is_integral_v<T>, float, T>;
  const Span<T> counters = c.Updated("Out").span<T>();
  const kernels::CountUp<T> task{counters.data, static_cast<T>(c.Attr<double>("step")), c.gate()};
  c.kernels<Float>().dense->ForEachRow(task, counters.size, 1);
}

template <class T>
struct IncrementKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.dtype() == DType::kInt32 ? CountUpAs<int32_t>(c) : CountUpAs<T>(c);
  }
};

}  // namespace

void RegisterIncrement(OpRegistry& ops) {
  ops.Add("increment", "Adds a step to a counter, unless the step has failed.")
      .Input("X", "Floats or integers.", {.elements = Elements::kNumber})
      .Output("Out", "Normally X itself.", {.updates = "X"})
      .Attr("step", 1.0, "The number that is added.")
      .PerSample()
      .Infer(InferIncrement)
      .NoGrad()
      .NumberKernels<IncrementKernel>();
}

}  // namespace sparsefluid::operators
