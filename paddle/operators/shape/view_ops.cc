// The ops that give the same values, perhaps in another shape, without a copy.
#include <algorithm>
#include <bitset>

#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

// In an empty tensor, a 0 that a variable gives is the size of the batch, and copies nothing.
bool MeansEmpty(const OpContext& c, const Dims& shape) {
  const auto& written = c.Attr<std::vector<int32_t>>("shape");
  return c.Meta("X").dims.numel() == 0 &&
         std::ranges::count(shape, 0) > std::ranges::count(written, 0);
}

Dims EmptyShape(const OpContext& c, Dims shape) {
  const Dims& from = c.Meta("X").dims;
  const auto& written = c.Attr<std::vector<int32_t>>("shape");
  for (int axis = 0; axis < std::min<int64_t>(from.rank(), std::ssize(written)); ++axis) {
    if (written[axis] == 0) shape[axis] = from[axis];
  }
  const auto product_of_positive = [](Dims dims) {
    for (int axis = 0; axis < dims.rank(); ++axis) dims[axis] = std::max<int64_t>(dims[axis], 1);
    return dims.numel();
  };
  const int64_t rest = product_of_positive(from) / product_of_positive(shape);
  std::replace(&shape[0], &shape[0] + shape.rank(), kUnknown, rest);
  return shape;
}

Dims ResolveShape(const OpContext& c) {
  const Dims& from = c.Meta("X").dims;
  std::vector<int64_t> sizes = c.Sizes("shape");
  Require(!sizes.empty() && std::ranges::count(sizes, kUnknown) <= 1,
          "shape must have at least one size and at most one -1, but is ", sizes);
  const bool is_settled = std::ranges::count(sizes, kNotYet) == 0;
  std::ranges::replace(sizes, kNotYet, kUnknown);
  const Dims shape(sizes);
  if (is_settled && MeansEmpty(c, shape)) return EmptyShape(c, shape);
  // A copied size is on both sides, so leaving it out lets the rest be checked while it is unknown.
  Dims to = shape;
  Dims from_rest = from;
  Dims to_rest = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == kUnknown) to_rest[axis] = 1;
    if (shape[axis] != 0) continue;
    Require(axis < from.rank(), "the 0 in shape ", shape, " has no size to copy from ", from);
    to[axis] = from[axis];
    from_rest[axis] = to_rest[axis] = 1;
  }
  const int64_t count = from_rest.numel();
  if (count == kUnknown || !is_settled) return to;
  const auto* open = std::find(shape.begin(), shape.end(), kUnknown);
  Require(open != shape.end() ? count % to_rest.numel() == 0 : count == to_rest.numel(), c.In("X"),
          " of shape ", from, " cannot become ", shape);
  if (open != shape.end()) to[static_cast<int>(open - shape.begin())] = count / to_rest.numel();
  return to;
}

void InferReshape(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const Dims dims = ResolveShape(c);
  const bool keeps_rows = dims[0] == x.dims[0] && SizesFit(dims.row_size(), x.dims.row_size());
  c.SetOutput("Out", InShape(x, dims, keeps_rows));
}

void InferFlatten(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const int32_t axis = c.Attr<int32_t>("axis");
  Require(0 <= axis && axis <= x.dims.rank(), "axis is ", axis, ", but must be from 0 to ",
          x.dims.rank());
  const Dims dims = {x.dims.Product(0, axis), x.dims.Product(axis, x.dims.rank())};
  c.SetOutput("Out", InShape(x, dims, axis > 0 && x.dims.Product(1, axis) == 1));
}

void InferSqueeze(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const auto& axes = c.Attr<std::vector<int32_t>>("axes");
  std::bitset<Dims::kMaxRank> dropped;
  for (const int32_t axis : axes) {
    Require(SizesFit(x.dims[x.dims.Axis(axis)], 1), "axis ", axis, " of ", c.In("X"),
            " must have size 1, but its shape is ", x.dims);
    dropped.set(x.dims.Axis(axis));
  }
  Dims dims;
  for (int axis = 0; axis < x.dims.rank(); ++axis) {
    if (axes.empty()) dropped[axis] = x.dims[axis] == 1;
    if (!dropped[axis]) dims.Append(x.dims[axis]);
  }
  c.SetOutput("Out", InShape(x, dims.rank() > 0 ? dims : Dims{1}, !dropped[0]));
}

void InferUnsqueeze(InferContext& c) {
  Dims dims = c.Meta("X").dims;
  bool keeps_rows = true;
  for (const int32_t given : c.Attr<std::vector<int32_t>>("axes")) {
    const int axis = dims.Append(1).Axis(given);
    std::rotate(&dims[axis], &dims[dims.rank() - 1], &dims[0] + dims.rank());
    keeps_rows = keeps_rows && axis > 0;
  }
  c.SetOutput("Out", InShape(c.Meta("X"), dims, keeps_rows));
}

OpSchema& AddView(OpRegistry& ops, const char* type, const char* doc,
                  OpSchema::InferFunction infer) {
  return ops.Add(type, doc)
      .Input("X", "Of any type.", {.elements = Elements::kAny})
      .Output("Out", "Keeps X's LoD if it keeps X's rows.")
      .PerSample()
      .Replayable()
      .Chainable()
      .Infer(infer)
      .KernelForAnyType<SameValuesKernel>();
}

}  // namespace

void RegisterViewOps(OpRegistry& ops) {
  AddView(ops, "assign", "The same values, without a copy.", InferLikeX);
  AddView(ops, "reshape2", "The same values in another shape, without a copy.", InferReshape)
      .Attr("shape", std::vector<int32_t>(),
            "A 0 copies X's size there, and one -1 takes what is left.")
      .RunTimeSizes("shape", "Shape", "ShapeTensor")
      .Batch({.takes_own_sizes = true})
      .IgnoresOutput("XShape");
  AddView(ops, "flatten2", "The same values as a matrix, without a copy.", InferFlatten)
      .Attr("axis", int32_t{1}, "The axes before this one become the rows.")
      .IgnoresOutput("XShape");
  AddView(ops, "squeeze2", "Drops axes of size 1, without a copy.", InferSqueeze)
      .Attr("axes", std::vector<int32_t>(), "The axes to drop. None stands for all of size 1.")
      .IgnoresOutput("XShape");
  AddView(ops, "unsqueeze2", "Inserts axes of size 1, without a copy.", InferUnsqueeze)
      .Attr("axes", std::vector<int32_t>(), "Where to insert one, in turn.")
      .IgnoresOutput("XShape");
  for (const char* type : {"assign", "reshape2", "flatten2", "squeeze2", "unsqueeze2"})
    ops.AddGradient(type, {.of = {"X"}}).KernelForAnyType<SameValuesGradKernel>();
}

}  // namespace sparsefluid::operators
