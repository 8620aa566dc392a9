// The ops that give a tensor's sizes as values.
#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

void InferShapeOf(InferContext& c) {
  c.SetOutput("Out", {.dtype = DType::kInt32, .dims = {c.Meta("Input").dims.rank()}});
}

struct ShapeKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Dims& dims = c.Meta("Input").dims;
    Require(std::ranges::max(dims) <= INT32_MAX, "the shape ", dims, " does not fit in int32");
    c.Set("Out", Placed(c, std::vector<int32_t>(dims.begin(), dims.end())));
  }
};

struct SizeKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", Placed(c, std::vector{c.Meta("Input").dims.numel()}));
  }
};

OpSchema& AddMeasure(OpRegistry& ops, const char* type, const char* doc) {
  return ops.Add(type, doc)
      .Input("Input", "Only its shape is read.", {.elements = Elements::kAny, .shape_only = true})
      .Family(OpFamily::kSizes)
      .NoGrad();
}

}  // namespace

void RegisterShapeOps(OpRegistry& ops) {
  AddMeasure(ops, "shape", "The sizes of a tensor.")
      .Output("Out", "An int32 for each axis.")
      .Batch([](const OpDesc& /*op*/, const Dims& x) {
        return BatchRule{.batch_entry = BatchAxisOf(x)};
      })
      .Infer(InferShapeOf)
      .KernelForAnyType<ShapeKernel>();
  AddMeasure(ops, "size", "How many numbers a tensor has.")
      .Output("Out", "One int64.")
      .PerSample()
      .Infer([](InferContext& c) { c.SetOutput("Out", {.dtype = DType::kInt64, .dims = {1}}); })
      .KernelForAnyType<SizeKernel>();
}

}  // namespace sparsefluid::operators
