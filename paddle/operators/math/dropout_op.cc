#include "paddle/operators/common/joined_batch.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

bool ScalesInTraining(const OpContext& c) {
  const std::string& way = c.Attr<std::string>("dropout_implementation");
  Require(way == "upscale_in_train" || way == "downgrade_in_infer",
          "dropout_implementation must be downgrade_in_infer or upscale_in_train, not \"", way,
          "\"");
  return way == "upscale_in_train";
}

void InferDropout(InferContext& c) {
  const double chance = c.Attr<double>("dropout_prob");
  Require(0 <= chance && chance <= 1, "dropout_prob must be from 0 to 1, not ", chance);
  ScalesInTraining(c);
  if (c.Has("Step")) RequireOneNumber(c.In("Step"));
  InferLikeX(c);
}

// The gradient draws the same mask again, so none is stored.
template <class T>
Tensor Dropped(const KernelContext& c, const Tensor& x) {
  const double chance = c.Attr<double>("dropout_prob");
  if (c.Attr<bool>("is_test"))
    return ScalesInTraining(c) ? x : TensorMath<T>(c).Scale(x, 1 - chance);
  const auto scale = static_cast<T>(ScalesInTraining(c) && chance < 1 ? 1 / (1 - chance) : 1);
  const Tensor step = c.Has("Step") ? c.Ids("Step") : Tensor();
  Tensor out(c.place(), x.dtype(), x.dims());
  const kernels::DropCells<T> task{x.matrix<const T>(),
                                   c.Attr<int32_t>("seed"),
                                   step.defined() ? step.data<int64_t>() : nullptr,
                                   OwnOffset(c),
                                   chance,
                                   scale,
                                   out.data<T>()};
  c.kernels<T>().dense->ForEachCell(task, task.x.rows, task.x.width, 1);
  return out;
}

template <class T>
struct DropoutKernel final : OpKernel {
  void Compute(KernelContext& c) const override { c.Set("Out", Dropped<T>(c, c.Values("X"))); }
};

template <class T>
struct DropoutGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("X@GRAD", Dropped<T>(c, c.Values("Out@GRAD")));
  }
};

BatchRule DropoutBatchRule(const OpDesc& op, const Dims& /*x*/) {
  return {.needs_offsets = !AttrOf<bool>(op, "is_test")};
}

}  // namespace

void RegisterDropout(OpRegistry& ops) {
  OpSchema& schema =
      ops.Add("dropout",
              "Sets some numbers to zero, chosen by the seed, the step and their positions.")
          .Input("X", "Of any shape.")
          .Input("Step", "One number, 0 if left out.",
                 {.elements = Elements::kIds, .optional = true, .training_only = true})
          .Output("Out", "Of X's shape and LoD.")
          .Attr("dropout_prob", 0.5, "The chance of each.")
          .Attr("seed", int32_t{0},
                "With the step and a number's position, decides whether it is dropped.")
          .Attr("is_test", false, "Drops none.")
          .Attr("dropout_implementation", std::string("downgrade_in_infer"),
                "That multiplies by 1 - dropout_prob in tests; upscale_in_train divides by it in "
                "training.")
          .Ignores({"fix_seed"})
          .IgnoresOutput("Mask")
          .Batch(DropoutBatchRule)
          .Infer(InferDropout)
          .FloatKernels<DropoutKernel>();
  AddOffsets(schema);
  ops.AddGradient("dropout", {.of = {"X"}, .reads = {"Step", "Offsets"}})
      .FloatKernels<DropoutGradKernel>();
}

}  // namespace sparsefluid::operators
