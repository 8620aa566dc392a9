// The attributes that initializers share.
#pragma once

#include <cmath>

#include "paddle/base/random.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {

inline OpSchema& AddSeedAttr(OpSchema& schema) {
  return schema.Attr("seed", int32_t{0}, "With a row's key and a column, decides the value there.");
}

inline OpSchema& AddUniformAttrs(OpSchema& schema) {
  return AddSeedAttr(schema.Attr("min", -1.0, "The lowest value drawn.")
                         .Attr("max", 1.0, "Values are below this, unless it equals `min`."));
}

inline Uniform UniformOf(const OpContext& c) {
  const Uniform uniform{c.Attr<double>("min"), c.Attr<double>("max"), c.Attr<int32_t>("seed")};
  Require(
      uniform.min <= uniform.max && std::isfinite(static_cast<float>(uniform.max - uniform.min)),
      "cannot draw from min ", uniform.min, " to max ", uniform.max);
  return uniform;
}

inline OpSchema& AddNormalAttrs(OpSchema& schema) {
  return schema.Attr("mean", 0.0, "The mean.").Attr("std", 1.0, "The standard deviation.");
}

template <class Distribution>
Distribution NormalOf(const OpContext& c) {
  Distribution normal;
  normal.mean = c.Attr<double>("mean");
  normal.deviation = c.Attr<double>("std");
  normal.seed = c.Attr<int32_t>("seed");
  return normal;
}

inline OpSchema& AddDTypeAttr(OpSchema& schema) {
  return schema.Attr("dtype", FluidCodeOf(DType::kFloat32),
                     "5 for float32, 6 for float64, 2 for int32, 3 for int64 or 0 for bool.");
}

inline DType DTypeAttr(const OpContext& c) { return DTypeWithFluidCode(c.Attr<int32_t>("dtype")); }

inline VarMeta SourceMeta(const OpContext& c) {
  const std::vector<int64_t> sizes = c.Sizes("shape");
  if (sizes.empty() || std::ranges::count(sizes, kUnknown) > 0)
    Fail("needs a full shape, not ", sizes);
  return {.dtype = DTypeAttr(c), .dims = DimsOf(c, "shape")};
}

// For an op that makes a tensor from nothing. `Size` is the type that Paddle's op has for sizes.
template <class Size = int64_t>
OpSchema& AddSourceOp(OpRegistry& ops, const char* type, const char* doc) {
  const auto infer = [](InferContext& c) { c.SetOutput("Out", SourceMeta(c)); };
  OpSchema& schema = ops.Add(type, doc)
                         .Output("Out", "The new value.")
                         .Attr("shape", std::vector<Size>(), "Out's shape.");
  return AddDTypeAttr(schema).PerSample().Infer(infer).NoGrad();
}

}  // namespace sparsefluid::operators
