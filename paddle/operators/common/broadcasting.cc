#include "paddle/operators/common/broadcasting.h"

#include <algorithm>

namespace sparsefluid::operators {

Dims Aligned(const OpContext& c, Key slot) {
  const Dims &x = c.Meta("X").dims, &y = c.Meta("Y").dims, &dims = c.Meta(slot).dims;
  const int rank = std::max(x.rank(), y.rank());
  if (dims.rank() == rank && (&dims != &y || x.rank() != rank || y.Fits(x))) return dims;
  const int32_t asked = c.schema().FindAttr("axis") != nullptr ? c.Attr<int32_t>("axis") : -1;
  // Y's trailing 1s do not count, so it can start at a later axis even with X's rank.
  if (dims.rank() == rank && asked <= 0) return dims;
  const int first = asked == -1 ? rank - dims.rank() : asked;
  Require(first >= 0 && first < rank &&
              dims.Product(std::min(rank - first, dims.rank()), dims.rank()) == 1,
          c.In(slot), " of shape ", dims, " cannot start at axis ", asked, " of ", rank);
  Dims aligned;
  for (int axis = -first; axis < rank - first; ++axis) {
    aligned.Append(axis >= 0 && axis < dims.rank() ? dims[axis] : 1);
  }
  return aligned;
}

void InferBroadcast(InferContext& c, std::initializer_list<Key> others, DType dtype) {
  Dims dims = Aligned(c, "X");
  for (const Key slot : others) {
    const Dims other = Aligned(c, slot);
    for (int axis = 0; axis < dims.rank(); ++axis) {
      const std::optional<int64_t> size = BroadcastSize(dims[axis], other[axis]);
      Require(size.has_value(), c.In("X"), " of shape ", c.Meta("X").dims, " and ", c.In(slot),
              " of shape ", c.Meta(slot).dims, " do not broadcast");
      dims[axis] = size.value_or(0);
    }
  }
  const auto has_the_lod = [&](Key slot) {
    const VarMeta& operand = c.Meta(slot);
    return operand.lod_level > 0 && operand.dims.rank() == dims.rank() &&
           SizesFit(operand.dims[0], dims[0]);
  };
  const Key* const other = std::ranges::find_if(others, has_the_lod);
  VarMeta out =
      has_the_lod("X") ? c.Meta("X") : (other != others.end() ? c.Meta(*other) : VarMeta());
  out.dtype = dtype;
  c.SetOutput("Out", out.WithDims(dims));
}

OpSchema& AddBroadcastOp(OpRegistry& ops, const char* type, const char* doc) {
  return ops.Add(type, doc)
      .Input("X", "Floats or integers.", {.elements = Elements::kNumber})
      .Input("Y", "Floats of X's type, or integers.", {.elements = Elements::kNumber})
      .Output("Out", "A size of 1 in either operand is broadcast.")
      .Attr("axis", int32_t{-1}, "Where the operand of lower rank starts; -1 aligns the ends.")
      .PerSample()
      .Replayable()
      .Chainable()
      .Infer([](InferContext& c) { InferBroadcast(c, {"Y"}, c.dtype()); });
}

}  // namespace sparsefluid::operators
