// What the file of any op needs.
#pragma once

#include <cmath>
#include <optional>

#include "paddle/framework/runtime/kernel_context.h"
#include "paddle/framework/schema/grad_builder.h"
#include "paddle/framework/schema/op_registry.h"

namespace sparsefluid::operators {

inline void InferLikeX(InferContext& c) { c.SetOutput("Out", c.Meta("X")); }

// For an op that changes only the form of X, and copies nothing.
struct SameValuesKernel final : OpKernel {
  void Compute(KernelContext& c) const override { c.Set("Out", c.Values("X")); }
};

struct SameValuesGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override { c.Set("X@GRAD", c.Values("Out@GRAD")); }
};

// The gradient of Out, for a kernel that moves its bits into the gradient of the input `of`.
inline const Tensor& UpstreamOf(const KernelContext& c, Key of, Key slot = "Out@GRAD") {
  Require(c.Meta(slot).dtype == c.Meta(of).dtype, c.In(slot), " must be ", c.Meta(of).dtype);
  return c.Values(slot);
}

inline void RequireSameType(const Argument& a, const Argument& b) {
  Require(a.meta.dtype == b.meta.dtype, a, " is ", a.meta.dtype, ", but ", b, " is ", b.meta.dtype);
}

inline void RequireSameShape(const Argument& a, const Argument& b) {
  Require(a.meta.dims.Fits(b.meta.dims), a, " has shape ", a.meta.dims, ", but ", b, " has shape ",
          b.meta.dims);
}

inline void RequireBool(const Argument& input) {
  Require(input.meta.dtype == DType::kBool, input, " must be bool, not ", input.meta.dtype);
}

inline void RequireOneNumber(const Argument& scalar) {
  Require(SizesFit(scalar.meta.dims.numel(), 1), scalar, " must be one number, but has shape ",
          scalar.meta.dims);
}

// Out is like X, in the type that the op computes in.
inline void InferNumbersLikeX(InferContext& c) {
  VarMeta out = c.Meta("X");
  if (!out.has_no_rows()) out.dtype = c.dtype();
  c.SetOutput("Out", out);
}

// An attribute has a float32's digits, so it can stand for only a small integer exactly.
inline void RequireWholeForIntegers(const OpContext& c, Key attr) {
  const double value = c.Attr<double>(attr);
  Require(IsFloat(c.Meta("X").dtype) || (value == std::trunc(value) && std::abs(value) < 0x1p24),
          attr.text(), " must be a whole number below 2^24, since ", c.In("X"), " is ",
          c.Meta("X").dtype, ", but it is ", value);
}

// Whether an input of one integer is not 0. Waits on CUDA.
inline bool IsSet(const KernelContext& c, Key slot) {
  return ReadBack(c.place(), c.Ids(slot).data<int64_t>()) != 0;
}

// The size that two sizes broadcast to, if they do.
inline std::optional<int64_t> BroadcastSize(int64_t x, int64_t y) {
  if (!SizesFit(x, y) && x != 1 && y != 1) return std::nullopt;
  return x == 1 || (x == kUnknown && y != 1) ? y : x;
}

// The sizes of an attribute as a shape, with kUnknown for those that only a run knows.
inline Dims DimsOf(const OpContext& c, Key attr) {
  Dims dims;
  for (const int64_t size : c.Sizes(attr)) {
    Require(size >= 0 || size == kNotYet, attr.text(), " cannot hold the size ", size);
    dims.Append(size == kNotYet ? kUnknown : size);
  }
  return dims;
}

// X in another shape. It keeps its LoD only if it keeps its rows.
inline VarMeta InShape(const VarMeta& x, const Dims& dims, bool keeps_rows) {
  return keeps_rows ? x.WithDims(dims) : VarMeta{.dtype = x.dtype, .dims = dims};
}

// The axis that a job's ranks share out, which is the first of unknown size. The rank if none is.
inline int BatchAxisOf(const Dims& declared) {
  return static_cast<int>(std::ranges::find(declared, kUnknown) - declared.begin());
}

// A SelectedRows that an op adds to a dense matrix must stand for one of that shape.
inline void RequireRowsOf(const Argument& sparse, const Argument& whole) {
  const Dims& dims = sparse.meta.dims;
  const bool any_height = dims[0] == 0 || whole.meta.is_sparse();
  Require(
      sparse.meta.has_no_rows() || whole.meta.dims.Fits(any_height ? dims.With(0, kUnknown) : dims),
      sparse, " holds rows of a ", dims, " matrix, but ", whole, " has shape ", whole.meta.dims);
}

}  // namespace sparsefluid::operators
