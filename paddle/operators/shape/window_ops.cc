// The ops that read a window of their input, or write their input into one.
#include <algorithm>
#include <bitset>

#include "paddle/operators/common/windows.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

using Integers = std::vector<int32_t>;
using AxisSet = std::bitset<Dims::kMaxRank>;

AxisSet AxesIn(const Integers& axes, const Dims& dims) {
  AxisSet set;
  for (const int32_t axis : axes) set.set(dims.Axis(axis));
  return set;
}

// What is kept of one axis.
struct Cut {
  int axis;
  int64_t first, count, step;
};

// The bounds work as in Python, but for two cases of Fluid's in which an end means "to the edge":
// -1 when going backwards, and 0 after a start of -1 on an axis that is dropped.
Cut CutOf(int axis, int64_t size, int64_t start, int64_t end, int64_t step, bool is_dropped) {
  Require(step != 0, "a stride cannot be 0");
  if (size == kUnknown || start == kNotYet || end == kNotYet || step == kNotYet)
    return {axis, 0, kUnknown, 1};
  const int64_t lowest = step > 0 ? 0 : -1;
  const auto within = [=](int64_t at) {
    return std::clamp(at < 0 ? at + size : at, lowest, size + lowest);
  };
  const int64_t first = within(start);
  int64_t stop = within(end);
  if (step < 0 && end == -1) stop = -1;
  if (is_dropped && start == -1 && end == 0) stop = size;
  const int64_t span = step > 0 ? stop - first : first - stop;
  return {axis, first, span > 0 ? (span - 1) / std::abs(step) + 1 : 0, step};
}

std::vector<Cut> CutsOf(const OpContext& c) {
  const Dims& dims = c.Meta("Input").dims;
  const auto& axes = c.Attr<Integers>("axes");
  const std::vector<int64_t> starts = c.Sizes("starts");
  const std::vector<int64_t> ends = c.Sizes("ends");
  const std::vector<int64_t> steps = c.schema().FindAttr("strides") != nullptr
                                         ? c.Sizes("strides")
                                         : std::vector<int64_t>(axes.size(), 1);
  Require(starts.size() == axes.size() && ends.size() == axes.size(),
          "axes, starts and ends must be equally long");
  Require(steps.size() == axes.size(), "axes and strides must be equally long");
  const AxisSet dropped = AxesIn(c.Attr<Integers>("decrease_axis"), dims);
  AxisSet named;
  std::vector<Cut> cuts;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = dims.Axis(axes[i]);
    Require(!named[axis], "axis ", axis, " is named twice");
    named.set(axis);
    cuts.push_back(CutOf(axis, dims[axis], starts[i], ends[i], steps[i], dropped[axis]));
    Require(!dropped[axis] || cuts.back().count != 0, "the index ", starts[i], " is outside axis ",
            axis, " of ", c.In("Input"), ", whose shape is ", dims);
  }
  return cuts;
}

void InferSlice(InferContext& c) {
  const VarMeta& x = c.Meta("Input");
  Dims kept = x.dims;
  for (const Cut& cut : CutsOf(c)) kept[cut.axis] = cut.count;
  const AxisSet dropped = AxesIn(c.Attr<Integers>("decrease_axis"), kept);
  Dims dims;
  for (int axis = 0; axis < kept.rank(); ++axis) {
    if (!dropped[axis]) {
      dims.Append(kept[axis]);
    } else {
      Require(SizesFit(kept[axis], 1), "axis ", axis, " of ", kept, " cannot be dropped");
    }
  }
  const bool keeps_rows = !AxesIn(c.Attr<Integers>("axes"), kept)[0] && !dropped[0];
  c.SetOutput("Out", InShape(x, dims.rank() > 0 ? dims : Dims{1}, keeps_rows));
}

Window SlicedWindow(const KernelContext& c) {
  Window window(c.Meta("Input").dims);
  for (const Cut& cut : CutsOf(c)) window.Cut(cut.axis, cut.first, cut.count, cut.step);
  return window;
}

struct SliceKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Set("Out", ReadWindow(c, c.Values("Input"), SlicedWindow(c)));
  }
};

struct SliceGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor whole = Tensor::Zeros(c.place(), c.Meta("Input").dtype, c.Meta("Input").dims);
    WriteWindow(c, UpstreamOf(c, "Input"), SlicedWindow(c), whole);
    c.Set("Input@GRAD", whole);
  }
};

BatchRule RefusalIfBatchIsAmong(const Integers& axes, const Dims& x) {
  if (x.numel() != kUnknown || !AxesIn(axes, x)[BatchAxisOf(x)]) return {};
  return {.refusal = "it moves rows along the axis that the ranks share"};
}

BatchRule StridedSliceBatchRule(const OpDesc& op, const Dims& x) {
  return RefusalIfBatchIsAmong(AttrOf<Integers>(op, "axes"), x);
}

// A slice of the batch is one of the rank's own rows. A slice of a shape says which sizes it takes.
BatchRule SliceBatchRule(const OpDesc& op, const Dims& x) {
  const auto& starts = AttrOf<Integers>(op, "starts");
  if (x.rank() > 1 || x[0] == kUnknown || starts.empty() || op.inputs.size() > 1) return {};
  const Cut cut = CutOf(0, x[0], starts[0], AttrOf<Integers>(op, "ends").at(0), 1,
                        !AttrOf<Integers>(op, "decrease_axis").empty());
  return {.first_row = cut.first, .end_row = cut.first + cut.count};
}

OpSchema& AddSlice(OpRegistry& ops, const char* type, const char* doc) {
  return ops.Add(type, doc)
      .Input("Input", "Of any type.", {.elements = Elements::kAny})
      .Output("Out", "Keeps the LoD, unless axis 0 is cut.")
      .Attr("axes", Integers(), "The axes to cut.")
      .Attr("starts", Integers(), "For each of those, the first position to keep.")
      .Attr("ends", Integers(), "For each, the position after the last to keep.")
      .Attr("decrease_axis", Integers(), "Axes of size 1 to drop afterwards.")
      .Attr("infer_flags", Integers(), "Unused, but Paddle needs it.")
      .RunTimeSizes("starts", "StartsTensor", "StartsTensorList")
      .RunTimeSizes("ends", "EndsTensor", "EndsTensorList")
      .Replayable()
      .Infer(InferSlice)
      .KernelForAnyType<SliceKernel>();
}

void InferReverse(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const auto& axes = c.Attr<Integers>("axis");
  Require(AxesIn(axes, x.dims).count() == axes.size(), "an axis is named twice");
  c.SetOutput("Out", {.dtype = x.dtype, .dims = x.dims});
}

struct ReverseKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Dims& dims = c.Meta("X").dims;
    Window window(dims);
    for (const int32_t given : c.Attr<Integers>("axis")) {
      const int axis = dims.Axis(given);
      window.Cut(axis, dims[axis] - 1, dims[axis], -1);
    }
    c.Set("Out", ReadWindow(c, c.Values("X"), window));
  }
};

void MakeReverseGrad(GradBuilder& g) {
  g.Add(
      {"reverse", {{"X", g.OutputGrads("Out")}}, {{"Out", g.InputGrads("X")}}, g.forward().attrs});
}

// The padding before and after each axis.
std::vector<int64_t> PaddingsOf(const OpContext& c) {
  std::vector<int64_t> paddings = c.Sizes("paddings");
  const Dims& dims = c.Meta("X").dims;
  Require(std::ssize(paddings) == 2 * int64_t{dims.rank()}, "paddings must have two entries for ",
          "each axis of ", c.In("X"), ", whose shape is ", dims);
  for (const int64_t padding : paddings)
    Require(padding == kNotYet || kernels::InRange(padding, INT32_MAX), "cannot pad by ", padding);
  return paddings;
}

void InferPad(InferContext& c) {
  const std::vector<int64_t> paddings = PaddingsOf(c);
  Dims dims;
  for (const int64_t* pair = paddings.data(); const int64_t size : c.Meta("X").dims) {
    const bool is_known = size != kUnknown && pair[0] != kNotYet && pair[1] != kNotYet;
    dims.Append(is_known ? pair[0] + size + pair[1] : kUnknown);
    pair += 2;
  }
  const auto& written = c.Attr<Integers>("paddings");
  c.SetOutput("Out", InShape(c.Meta("X"), dims, written[0] == 0 && written[1] == 0));
}

// Where X lies in a tensor of Out's shape.
Window InsidePadding(const KernelContext& c, const Dims& padded) {
  const std::vector<int64_t> paddings = PaddingsOf(c);
  Window window(padded);
  for (int axis = 0; axis < padded.rank(); ++axis)
    window.Cut(axis, paddings[2 * size_t(axis)], c.Meta("X").dims[axis]);
  return window;
}

struct PadKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor out = c.Allocate("Out");
    uint64_t bits = 0;
    const double value = c.Attr<double>("pad_value");
    kernels::ConvertCells{&value, DType::kFloat64, &bits, out.dtype()}(0, 0, 1);
    c.Launch([rows = &c.row_kernels(), cells = out.raw_rows(out.dims().rank()), bits] {
      rows->Fill(cells, bits);
    });
    WriteWindow(c, c.Values("X"), InsidePadding(c, out.dims()), out);
  }
};

struct PadGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor& upstream = UpstreamOf(c, "X");
    c.Set("X@GRAD", ReadWindow(c, upstream, InsidePadding(c, upstream.dims())));
  }
};

BatchRule PadBatchRule(const OpDesc& op, const Dims& x) {
  Integers axes;
  for (int32_t i = 0; const int32_t padding : AttrOf<Integers>(op, "paddings")) {
    if (padding != 0) axes.push_back(i / 2);
    ++i;
  }
  return RefusalIfBatchIsAmong(axes, x);
}

}  // namespace

void RegisterWindowOps(OpRegistry& ops) {
  AddSlice(ops, "slice",
           "Keeps [start, end) of some axes. As in Python, a negative bound counts from the end.")
      .Batch(SliceBatchRule);
  AddSlice(ops, "strided_slice",
           "As `slice`, with steps. With a negative step, an end of -1 keeps position 0 too.")
      .Attr("strides", Integers(), "For each axis, the step between the positions that are kept.")
      .RunTimeSizes("strides", "StridesTensor", "StridesTensorList")
      .Batch(StridedSliceBatchRule);
  for (const char* type : {"slice", "strided_slice"})
    ops.AddGradient(type, {.of = {"Input"}}).KernelForAnyType<SliceGradKernel>();

  ops.Add("reverse", "Reverses the order along some axes.")
      .Input("X", "Of any type.", {.elements = Elements::kAny})
      .Output("Out", "Of X's shape, with no LoD.")
      .Attr("axis", Integers(), "The axes to reverse.")
      .Batch([](const OpDesc& op, const Dims& x) {
        return RefusalIfBatchIsAmong(AttrOf<Integers>(op, "axis"), x);
      })
      .Replayable()
      .Infer(InferReverse)
      .Grad(MakeReverseGrad)
      .KernelForAnyType<ReverseKernel>();

  ops.Add("pad", "Surrounds a tensor with one value.")
      .Input("X", "Of any type.", {.elements = Elements::kAny})
      .Output("Out", "Keeps the LoD, unless axis 0 is padded.")
      .Attr("paddings", Integers(), "For each axis, how much to add before it and after it.")
      .Attr("pad_value", 0.0, "The value.")
      .RunTimeSizes("paddings", "", "PaddingsTensorList")
      .Batch(PadBatchRule)
      .Replayable()
      .Infer(InferPad)
      .KernelForAnyType<PadKernel>();
  ops.AddGradient("pad", {.of = {"X"}}).KernelForAnyType<PadGradKernel>();
}

}  // namespace sparsefluid::operators
