#include "paddle/operators/common/windows.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void InferExpand(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const Dims times = DimsOf(c, "expand_times");
  Require(times.rank() == x.dims.rank(), "expand_times has ", times.rank(), " entries, but ",
          c.In("X"), " has shape ", x.dims);
  Dims dims;
  for (int axis = 0; axis < times.rank(); ++axis)
    dims.Append(Dims{x.dims[axis], times[axis]}.numel());
  const auto& written = c.Attr<std::vector<int32_t>>("expand_times");
  c.SetOutput("Out", InShape(x, dims, !written.empty() && written[0] == 1));
}

void InferExpandAs(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const Dims& target = c.Meta("target_tensor").dims;
  const auto divides = [](int64_t size, int64_t larger) {
    return SizesFit(size, larger) || (size > 0 && larger % size == 0);
  };
  Require(std::ranges::equal(x.dims, target, divides), "each size of ", c.In("target_tensor"),
          " must be a multiple of that of ", c.In("X"), ", but their shapes are ", target, " and ",
          x.dims);
  c.SetOutput("Out", {.dtype = x.dtype, .dims = target});
}

struct ExpandKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Dims& larger = c.Out("Out").meta.dims;
    Tensor x = c.Values("X");
    for (int axis = larger.rank() - 1; axis >= 0; --axis) {
      const Dims dims = x.dims();
      if (dims[axis] == larger[axis]) continue;
      x = ReadWindow(c, x, Window::Repeating(dims, larger[axis] / dims[axis], axis))
              .Reshaped(dims.With(axis, larger[axis]));
    }
    c.Set("Out", x);
  }
};

template <class T>
struct ExpandGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Dims& smaller = c.Meta("X").dims;
    Tensor sums = UpstreamOf(c, "X");
    for (int axis = 0; axis < smaller.rank(); ++axis) {
      if (sums.dims()[axis] == smaller[axis]) continue;
      const Dims dims = sums.dims().With(axis, smaller[axis]);
      const Dims copies = Window::Repeating(dims, sums.dims()[axis] / smaller[axis], axis).sizes;
      sums = TensorMath<T>(c).Reduce(sums.Reshaped(copies), copies.With(1, 1)).Reshaped(dims);
    }
    c.Set("X@GRAD", sums);
  }
};

BatchRule ExpandBatchRule(const OpDesc& op, const Dims& x) {
  const auto& times = AttrOf<std::vector<int32_t>>(op, "expand_times");
  if (x.numel() != kUnknown || (!times.empty() && times.at(BatchAxisOf(x)) == 1))
    return {.takes_own_sizes = true};
  return {.refusal = "it repeats a batch that the ranks share"};
}

}  // namespace

void RegisterExpand(OpRegistry& ops) {
  ops.Add("expand", "Repeats the whole of X along each axis, as NumPy's `tile` does.")
      .Input("X", "Of any type.", {.elements = Elements::kAny})
      .Output("Out", "Keeps the LoD, unless axis 0 is repeated.")
      .Attr("expand_times", std::vector<int32_t>(), "How many times, for each axis.")
      .RunTimeSizes("expand_times", "ExpandTimes", "expand_times_tensor")
      .Batch(ExpandBatchRule)
      .Replayable()
      .Infer(InferExpand)
      .KernelForAnyType<ExpandKernel>();
  ops.Add("expand_as", "As `expand`, until X has the shape of another tensor.")
      .Input("X", "Of any type.", {.elements = Elements::kAny})
      .Input("target_tensor", "Only its shape is read.",
             {.elements = Elements::kAny, .shape_only = true})
      .Output("Out", "Has no LoD.")
      .PerSample()
      .Replayable()
      .Infer(InferExpandAs)
      .KernelForAnyType<ExpandKernel>();
  for (const char* type : {"expand", "expand_as"})
    ops.AddGradient(type, {.of = {"X"}}).FloatKernels<ExpandGradKernel>();
}

}  // namespace sparsefluid::operators
