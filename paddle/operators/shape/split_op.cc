#include <algorithm>

#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

int SplitAxis(const OpContext& c) { return c.Meta("X").dims.Axis(c.Attr<int32_t>("axis")); }

std::vector<int64_t> SectionsOf(const InferContext& c) {
  const int64_t size = c.Meta("X").dims[SplitAxis(c)];
  const int32_t count = c.Attr<int32_t>("num");
  const auto& given = c.Attr<std::vector<int32_t>>("sections");
  Require(given.empty() ? count > 0 : count == 0, "give either a positive num, or sections");
  const int64_t parts = given.empty() ? count : std::ssize(given);
  Require(c.OutputCount("Out") == parts, "there are ", parts, " parts, but ", c.OutputCount("Out"),
          " outputs");
  std::vector<int64_t> sections(given.begin(), given.end());
  if (given.empty()) {
    Require(size == kUnknown || size % count == 0, "axis ", SplitAxis(c), " of ", c.In("X"),
            " has size ", size, ", which is no multiple of ", count);
    sections.assign(count, size == kUnknown ? kUnknown : size / count);
    return sections;
  }
  const auto rest = std::find(sections.begin(), sections.end(), kUnknown);
  int64_t total = 0;
  for (auto section = sections.begin(); section != sections.end(); ++section) {
    Require(*section >= 0 || section == rest, "one section may be -1, and no other negative");
    total += std::max<int64_t>(*section, 0);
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
    c.SetOutput("Out", axis > 0 ? x.WithDims(dims) : VarMeta{.dtype = x.dtype, .dims = dims}, i++);
  }
}

struct SplitKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const int axis = SplitAxis(c);
    const ConstRawRows whole = c.Values("X").raw_rows(axis);
    std::vector<kernels::ColumnCopy> copies;
    int64_t offset = 0;
    for (Argument& out : c.Outputs("Out")) {
      const Dims& dims = out.meta.dims;
      const int64_t bytes = dims.Product(axis, dims.rank()) * SizeOf(out.meta.dtype);
      if (out.wanted())
        copies.push_back(
            {kernels::FromColumn(whole, offset), c.Allocate(out).raw_rows(axis), bytes});
      offset += bytes;
    }
    c.row_kernels().CopyColumns(SpanOf(copies));
  }
};

struct SplitGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const int axis = SplitAxis(c);
    const RawRows whole = c.Allocate("X@GRAD").raw_rows(axis);
    std::vector<kernels::ColumnCopy> copies;
    int64_t offset = 0;
    for (const Argument& grad : c.Inputs("Out@GRAD")) {
      Require(grad.meta.dtype == c.Meta("X").dtype, grad, " must be ", c.Meta("X").dtype);
      const ConstRawRows part = c.Values(grad).raw_rows(axis);
      copies.push_back({part, kernels::FromColumn(whole, offset), part.width});
      offset += part.width;
    }
    c.row_kernels().CopyColumns(SpanOf(copies));
  }
};

BatchRule SplitBatchRule(const OpDesc& op, const Dims& x) {
  if (x.Axis(AttrOf<int32_t>(op, "axis")) != 0) return {};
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
      .Batch(SplitBatchRule)
      .Infer(InferSplit)
      .KernelForAnyType<SplitKernel>();
  ops.AddGradient("split", {.of = {"X"}}).KernelForAnyType<SplitGradKernel>();
}

}  // namespace sparsefluid::operators
