#include <algorithm>

#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

using Integers = std::vector<int32_t>;

// What is kept of one axis.
struct Cut {
  int axis;
  int64_t first, count;
};

std::vector<Cut> CutsOf(const OpContext& c) {
  const Dims& dims = c.Meta("Input").dims;
  const auto& axes = c.Attr<Integers>("axes");
  const auto& starts = c.Attr<Integers>("starts");
  const auto& ends = c.Attr<Integers>("ends");
  Require(starts.size() == axes.size() && ends.size() == axes.size(),
          "axes, starts and ends must be equally long");
  std::vector<Cut> cuts;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = dims.Axis(axes[i]);
    Require(
        std::none_of(cuts.begin(), cuts.end(), [&](const Cut& cut) { return cut.axis == axis; }),
        "axis ", axis, " is named twice");
    const int64_t size = dims[axis];
    const auto within = [=](int64_t at) {
      return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size);
    };
    cuts.push_back(size == kUnknown
                       ? Cut{axis, 0, kUnknown}
                       : Cut{axis, within(starts[i]),
                             std::max<int64_t>(within(ends[i]) - within(starts[i]), 0)});
  }
  return cuts;
}

Dims SlicedDims(const OpContext& c) {
  Dims dims = c.Meta("Input").dims;
  for (const Cut& cut : CutsOf(c)) dims[cut.axis] = cut.count;
  return dims;
}

void InferSlice(InferContext& c) {
  const VarMeta& x = c.Meta("Input");
  const Dims kept = SlicedDims(c);
  const auto names = [&](Key attr, int axis) {
    const auto& listed = c.Attr<Integers>(attr);
    return std::any_of(listed.begin(), listed.end(),
                       [&](int32_t a) { return kept.Axis(a) == axis; });
  };
  Dims dims;
  for (int axis = 0; axis < kept.rank(); ++axis) {
    if (!names("decrease_axis", axis)) {
      dims.Append(kept[axis]);
    } else {
      Require(SizesFit(kept[axis], 1), "axis ", axis, " of ", kept, " cannot be dropped");
    }
  }
  const bool keeps_rows = !names("axes", 0) && !names("decrease_axis", 0);
  c.SetOutput("Out", keeps_rows
                         ? x.WithDims(dims)
                         : VarMeta{.dtype = x.dtype, .dims = dims.rank() > 0 ? dims : Dims{1}});
}

RawRows ColumnsOf(const Cut& cut, const Tensor& whole) {
  const int64_t inner = whole.dims().Product(cut.axis + 1, whole.dims().rank());
  return kernels::FromColumn(whole.raw_rows(cut.axis), cut.first * inner * SizeOf(whole.dtype()));
}

struct SliceKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    Tensor whole = c.Values("Input");
    for (const Cut& cut : CutsOf(c)) {
      const Tensor part(c.place(), whole.dtype(), whole.dims().With(cut.axis, cut.count));
      const RawRows to = part.raw_rows(cut.axis);
      const kernels::ColumnCopy copy{ColumnsOf(cut, whole), to, to.width};
      c.Launch([rows = &c.row_kernels(), copy] { rows->CopyColumns(JustOne(copy)); });
      whole = part;
    }
    c.Set("Out", whole);
  }
};

struct SliceGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const VarMeta& x = c.Meta("Input");
    Tensor part = c.Values("Out@GRAD").Reshaped(SlicedDims(c));
    Require(part.dtype() == x.dtype, c.In("Out@GRAD"), " must be ", x.dtype);
    for (const Cut& cut : CutsOf(c)) {
      const Tensor whole =
          Tensor::Zeros(c.place(), x.dtype, part.dims().With(cut.axis, x.dims[cut.axis]));
      const RawRows from = part.raw_rows(cut.axis);
      const kernels::ColumnCopy copy{from, ColumnsOf(cut, whole), from.width};
      c.row_kernels().CopyColumns(JustOne(copy));
      part = whole;
    }
    c.Set("Input@GRAD", part);
  }
};

}  // namespace

void RegisterSlice(OpRegistry& ops) {
  ops.Add("slice",
          "Keeps [start, end) of some axes. As in Python, a negative bound counts from the end.")
      .Input("Input", "Of any type.", {.elements = Elements::kAny})
      .Output("Out", "Keeps the LoD, unless axis 0 is cut.")
      .Attr("axes", Integers(), "The axes to cut.")
      .Attr("starts", Integers(), "For each of those, the first position to keep.")
      .Attr("ends", Integers(), "For each, the position after the last to keep.")
      .Attr("decrease_axis", Integers(), "Axes of size 1 to drop afterwards.")
      .Attr("infer_flags", Integers(), "Unused, but Paddle needs it.")
      .PerSample()
      .Replayable()
      .Infer(InferSlice)
      .KernelForAnyType<SliceKernel>();
  ops.AddGradient("slice", {.of = {"Input"}}).KernelForAnyType<SliceGradKernel>();
}

}  // namespace sparsefluid::operators
