#include <algorithm>

#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

kernels::Pooling PoolingOf(const OpContext& c) {
  const std::string& name = c.Attr<std::string>("pooltype");
  if (name == "SUM") return kernels::Pooling::kSum;
  if (name == "AVERAGE") return kernels::Pooling::kAverage;
  Require(name == "SQRT", "pooltype must be SUM, AVERAGE or SQRT, not \"", name, "\"");
  return kernels::Pooling::kSqrt;
}

void Infer(InferContext& c) {
  PoolingOf(c);
  VarMeta out = c.Meta("X");
  // A feed may bring a LoD that its variable does not declare, so only a run can miss one.
  Require(out.lod == nullptr || out.lod_level > 0, c.In("X"),
          " has no LoD; feed its ids as a LoDTensor or a (values, offsets) pair");
  out.dims[0] = out.lod != nullptr ? out.lod->sequence_count() : kUnknown;
  out.lod_level = std::max(out.lod_level - 1, 0);
  c.SetOutput("Out", out);
}

kernels::Bags BagsOf(const KernelContext& c) {
  return {c.Meta("X").lod->placed_innermost(), PoolingOf(c)};
}

template <class T>
struct SequencePoolKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.kernels<T>().pool->Pool(BagsOf(c), c.Values("X").matrix<const T>(),
                              static_cast<T>(c.Attr<double>("pad_value")),
                              c.Allocate("Out").matrix<T>());
  }
};

template <class T>
struct SequencePoolGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.kernels<T>().pool->Spread(BagsOf(c), c.Values("Out@GRAD").matrix<const T>(),
                                c.Allocate("X@GRAD").matrix<T>());
  }
};

}  // namespace

void RegisterSequencePool(OpRegistry& ops) {
  ops.Add("sequence_pool", "Turns each sequence of X's innermost LoD level into one row.")
      .Input("X", "")
      .Output("Out", "Keeps the outer levels.")
      .Attr("pooltype", std::string("AVERAGE"),
            "SUM, AVERAGE, or SQRT for the sum over the root of the length.")
      .Attr("pad_value", 0.0, "What an empty sequence gives.")
      .Ignores({"is_test"})
      .Infer(Infer)
      .FloatKernels<SequencePoolKernel>();
  ops.AddGradient("sequence_pool", {.of = {"X"}}).FloatKernels<SequencePoolGradKernel>();
}

}  // namespace sparsefluid::operators
