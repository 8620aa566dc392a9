// The ops that draw other numbers on each step. An initializer's op always draws the same.
#include "paddle/operators/common/joined_batch.h"
#include "paddle/operators/init/initializer_attrs.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

PortableNormal PortableNormalOf(const OpContext& c) {
  const auto normal = NormalOf<PortableNormal>(c);
  Require(normal.deviation >= 0 && std::isfinite(normal.deviation), "std cannot be ",
          normal.deviation);
  return normal;
}

template <auto DistributionOf>
struct RandomLike {
  static void Infer(InferContext& c) {
    DistributionOf(c);
    if (c.Has("Step")) RequireOneNumber(c.In("Step"));
    InferLikeX(c);
  }

  template <class T>
  struct Kernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      const Tensor step = c.Has("Step") ? c.Ids("Step") : Tensor();
      const kernels::DrawCells<T, decltype(DistributionOf(c))> task{
          DistributionOf(c), step.defined() ? step.data<int64_t>() : nullptr, OwnOffset(c),
          c.Allocate("Out").matrix<T>()};
      LaunchOnCells<T>(c, task, task.out.rows, task.out.width, 8);
    }
  };

  static OpSchema& Add(OpRegistry& ops, const char* type, const char* doc) {
    OpSchema& schema =
        ops.Add(type, doc)
            .Input("X", "Only its type and shape are read.", {.shape_only = true})
            .Input("Step", "One number, 0 if left out.",
                   {.elements = Elements::kIds, .optional = true, .training_only = true})
            .Output("Out", "Like X. The seed, the step and a number's position decide it.")
            .Batch({.needs_offsets = true})
            .NoGrad();
    return AddOffsets(schema).Infer(Infer).template FloatKernels<Kernel>();
  }
};

}  // namespace

void RegisterRandomLikeOps(OpRegistry& ops) {
  AddUniformAttrs(RandomLike<UniformOf>::Add(ops, "uniform_random_like", "Draws a tensor evenly."));
  AddNormalAttrs(AddSeedAttr(RandomLike<PortableNormalOf>::Add(
      ops, "gaussian_random_like", "Draws a tensor from a normal distribution.")));
}

}  // namespace sparsefluid::operators
