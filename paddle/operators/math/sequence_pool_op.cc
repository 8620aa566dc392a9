#include "paddle/operators/op.h"
#include "paddle/operators/pooling.h"

namespace sparsefluid::operators {
namespace {

kernels::Pooling PoolingOf(const OpContext& c) {
  return kernels::PoolingNamed(c.Attr<std::string>("pooltype"));
}

void Infer(InferContext& c) {
  PoolingOf(c);
  c.SetOutput("Out", PooledMeta(c.Meta("X"), c.In("X")));
}

kernels::Bags BagsOf(const KernelContext& c) {
  return operators::BagsOf(c.Meta("X"), PoolingOf(c));
}

template <class T>
struct SequencePoolKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Matrix<const T> x = c.Values("X").matrix<const T>();
    const kernels::Lookup<T> in_turn{{nullptr, x.rows},
                                     BagsOf(c),
                                     static_cast<T>(c.Attr<double>("pad_value")),
                                     c.Allocate("Out").data<T>()};
    c.kernels<T>().pool->LookUp(x, JustOne(in_turn));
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
      .IgnoresOutput("MaxIndex")
      .Infer(Infer)
      .FloatKernels<SequencePoolKernel>();
  ops.AddGradient("sequence_pool", {.of = {"X"}}).FloatKernels<SequencePoolGradKernel>();
}

}  // namespace sparsefluid::operators
