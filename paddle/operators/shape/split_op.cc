#include <algorithm>

#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

int SplitAxis(const OpContext& c) { return c.Meta("X").dims.Axis(c.Attr<int32_t>("axis")); }

std::vector<int64_t> SectionsOf(const InferContext& c) {
  const int64_t size = c.Meta("X").dims[SplitAxis(c)];
  const int32_t count = c.Attr<int32_t>("num");
  const std::vector<int64_t> given = c.Sizes("sections");
  Require(given.empty() ? count > 0 : count == 0, "give either a positive num, or sections");
  const int64_t parts = given.empty() ? count : std::ssize(given);
  Require(c.OutputCount("Out") == parts, "there are ", parts, " parts, but ", c.OutputCount("Out"),
          " outputs");
  std::vector<int64_t> sections = given;
  if (given.empty()) {
    Require(size == kUnknown || size % count == 0, "axis ", SplitAxis(c), " of ", c.In("X"),
            " has size ", size, ", which is no multiple of ", count);
    sections.assign(count, size == kUnknown ? kUnknown : size / count);
    return sections;
  }
  if (std::ranges::count(given, kNotYet) > 0) {
    std::ranges::replace(sections, kNotYet, kUnknown);
    return sections;
  }
  const auto rest = std::find(sections.begin(), sections.end(), kUnknown);
  int64_t total = 0;
  for (auto section = sections.begin(); section != sections.end(); ++section) {
    Require(*section >= 0 || section == rest, "one section may be -1, and no other negative");
    total += std::clamp<int64_t>(*section, 0, INT64_MAX - total);
  }
  if (size == kUnknown) return sections;
  Require(rest != sections.end() ? total <= size : total == size, "the sections add up to ", total,
          ", but axis ", SplitAxis(c), " of ", c.In("X"), " has size ", size);
  if (rest != sections.end()) *rest = size - total;
  return sections;
}

void InferSplit(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const int axis = SplitAxis(c);
  for (int64_t i = 0; const int64_t section : SectionsOf(c)) {
    const Dims dims = x.dims.With(axis, section);
    c.SetOutput("Out", InShape(x, dims, axis > 0), i++);
  }
}

void InferUnstack(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const int axis = SplitAxis(c);
  const int64_t count = c.Attr<int32_t>("num");
  Require(SizesFit(x.dims[axis], count) && c.OutputCount("Y") == count, "axis ", axis, " of ",
          c.In("X"), " has size ", x.dims[axis], ", but num is ", count, " and there are ",
          c.OutputCount("Y"), " outputs");
  Dims dims;
  for (int kept = 0; kept < x.dims.rank(); ++kept) {
    if (kept != axis) dims.Append(x.dims[kept]);
  }
  for (int64_t i = 0; i < count; ++i)
    c.SetOutput("Y", {.dtype = x.dtype, .dims = dims.rank() > 0 ? dims : Dims{1}}, i);
}

// The two kernels also serve `unstack`, since dropping an axis of size 1 moves no number.
struct SplitKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const int axis = SplitAxis(c);
    const ConstRawRows whole = c.Values("X").raw_rows(axis);
    std::vector<kernels::ColumnCopy> copies;
    int64_t offset = 0;
    for (Argument& out : c.Outputs(Key(c.schema().outputs[0].name))) {
      const Dims& dims = out.meta.dims;
      const int64_t bytes = dims.Product(axis, dims.rank()) * SizeOf(out.meta.dtype);
      if (out.wanted())
        copies.push_back(
            {kernels::FromColumn(whole, offset), c.Allocate(out).raw_rows(axis), bytes});
      offset += bytes;
    }
    c.Launch([rows = &c.row_kernels(), copies = std::move(copies)] {
      rows->CopyColumns(SpanOf(copies));
    });
  }
};

struct SplitGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const int axis = SplitAxis(c);
    const RawRows whole = c.Allocate("X@GRAD").raw_rows(axis);
    std::vector<kernels::ColumnCopy> copies;
    int64_t offset = 0;
    for (const Argument& grad : c.Inputs(Key(c.schema().inputs.back().name))) {
      Require(grad.meta.dtype == c.Meta("X").dtype, grad, " must be ", c.Meta("X").dtype);
      const ConstRawRows part = c.Values(grad).raw_rows(axis);
      copies.push_back({part, kernels::FromColumn(whole, offset), part.width});
      offset += part.width;
    }
    c.row_kernels().CopyColumns(SpanOf(copies));
  }
};

BatchRule SplitBatchRule(const OpDesc& op, const Dims& x) {
  const int axis = x.Axis(AttrOf<int32_t>(op, "axis"));
  if (axis > 0 || (x[0] != kUnknown && x.numel() == kUnknown)) return {};
  return {.refusal = "it cuts the first axis, whose rows the ranks share"};
}

}  // namespace

void RegisterSplit(OpRegistry& ops) {
  ops.Add("split", "Cuts a tensor into parts along an axis.")
      .Input("X", "Of any type.", {.elements = Elements::kAny})
      .Output("Out", "The parts. They keep the LoD, unless the axis is 0.", {.list = true})
      .Attr("axis", int32_t{0}, "A negative one counts from the end.")
      .Attr("num", int32_t{0}, "The number of equal parts, or 0 to use `sections`.")
      .Attr("sections", std::vector<int32_t>(), "The size of each part. One -1 takes the rest.")
      .RunTimeSizes("sections", "", "SectionsTensorList")
      .Batch(SplitBatchRule)
      .Replayable()
      .Infer(InferSplit)
      .KernelForAnyType<SplitKernel>();
  ops.AddGradient("split", {.of = {"X"}}).KernelForAnyType<SplitGradKernel>();

  ops.Add("unstack", "Gives each position along an axis an output, without that axis.")
      .Input("X", "Of any type.", {.elements = Elements::kAny})
      .Output("Y", "The parts, with no LoD.", {.list = true})
      .Attr("axis", int32_t{0}, "A negative one counts from the end.")
      .Attr("num", int32_t{0}, "The size of that axis.")
      .Batch(SplitBatchRule)
      .Replayable()
      .Infer(InferUnstack)
      .KernelForAnyType<SplitKernel>();
  ops.AddGradient("unstack", {.of = {"X"}}).KernelForAnyType<SplitGradKernel>();
}

}  // namespace sparsefluid::operators
