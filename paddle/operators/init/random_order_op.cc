#include <numeric>

#include "paddle/base/random.h"
#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

void InferRandomOrder(InferContext& c) {
  if (c.Has("Step")) RequireOneNumber(c.In("Step"));
  c.SetOutput("Out", {.dtype = DType::kInt64, .dims = {c.Meta("X").dims[0]}});
}

// Fisher and Yates's shuffle, on the host.
struct RandomOrderKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const int64_t step = c.Has("Step") ? ReadBack(c.place(), c.Ids("Step").data<int64_t>()) : 0;
    const RandomStream stream(c.Attr<int32_t>("seed"), step);
    std::vector<int64_t> order(c.Meta("X").dims[0]);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = 1; i < std::ssize(order); ++i)
      std::swap(order[i], order[stream.Bits(i) % (i + 1)]);
    c.Set("Out", Placed(c, order));
  }
};

}  // namespace

void RegisterRandomOrder(OpRegistry& ops) {
  ops.Add("random_order", "The numbers of X's rows, shuffled.")
      .Input("X", "Only its shape is read.", {.elements = Elements::kAny, .shape_only = true})
      .Input("Step", "One integer. On CUDA, the host waits for it.",
             {.elements = Elements::kIds, .optional = true})
      .Output("Out", "int64.")
      .Attr("seed", int32_t{0}, "With Step, decides the order.")
      .Batch(BatchRule{.refusal = "it would shuffle only one rank's samples"})
      .Infer(InferRandomOrder)
      .NoGrad()
      .KernelForAnyType<RandomOrderKernel>();
}

}  // namespace sparsefluid::operators
