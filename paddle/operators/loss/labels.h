// The Label of a loss over classes: a class for each sample, or with `soft_label` their weights.
#pragma once

#include "paddle/kernels/math/loss/labels.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {

inline OpSchema& AddLabel(OpSchema& schema) {
  return schema
      .Input("Label", "A class for each sample. It gets no gradient.", {.elements = Elements::kAny})
      .Attr("soft_label", false, "Label has the other input's shape, and weighs every class.")
      .Attr("ignore_index", int32_t{-100}, "A class whose samples have no loss.");
}

// Returns what the loss is like: `scores`, with 1 in place of the classes.
inline VarMeta CheckLabel(const OpContext& c, const Argument& scores, int axis, bool is_soft) {
  const VarMeta& x = scores.meta;
  const Argument& label = c.In("Label");
  const Dims dims = x.dims.With(axis, 1);
  if (is_soft) {
    Require(label.meta.dtype == x.dtype, "with soft_label, ", label, " must be ", x.dtype, ", not ",
            label.meta.dtype);
    RequireSameShape(scores, label);
  } else {
    Require(IsInteger(label.meta.dtype), label,
            " must be int64, or soft_label must be set, but it is ", label.meta.dtype);
    const bool lacks_final_one = axis == dims.rank() - 1 && label.meta.dims.Fits(dims.First(axis));
    Require(label.meta.dims.Fits(dims) || lacks_final_one, label, " must have shape ", dims,
            ", not ", label.meta.dims);
  }
  return axis > 0 ? x.WithDims(dims) : VarMeta{.dtype = x.dtype, .dims = dims};
}

// Fails the step if a class is out of range.
struct HardLabels {
  HardLabels(const KernelContext& c, const Argument& scores, int axis)
      : HardLabels(c, scores, axis, {true, c.Attr<int32_t>("ignore_index")}) {}
  HardLabels(const KernelContext& c, const Argument& scores, int axis, kernels::Padding ignored)
      : classes(c.Ids("Label")), labels{classes.data<int64_t>(), ignored} {
    c.CheckIds(JustOne(c.In("Label")), classes.span<const int64_t>(), labels.ignored,
               labels.classes, IdCheck::kClassOf, scores, scores.meta.dims[axis]);
  }

  Tensor classes;
  kernels::Labels labels;
};

}  // namespace sparsefluid::operators
