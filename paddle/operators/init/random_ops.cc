#include "paddle/operators/init/initializer_attrs.h"

namespace sparsefluid::operators {
namespace {

template <class T, class Distribution>
void Draw(KernelContext& c, Distribution distribution) {
  const Matrix<T> out = c.Allocate("Out").matrix<T>();
  c.kernels<T>().dense->ForEachRow(kernels::DrawRows<T, Distribution>{distribution, out}, out.rows,
                                   out.width);
}

template <class T>
struct UniformKernel final : OpKernel {
  void Compute(KernelContext& c) const override { Draw<T>(c, UniformOf(c)); }
};

template <class T>
struct GaussianKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    Draw<T>(c, Normal{c.Attr<double>("mean"), c.Attr<double>("std"), c.Attr<int32_t>("seed")});
  }
};

}  // namespace

void RegisterRandomOps(OpRegistry& ops) {
  AddUniformAttrs(AddSourceOp(ops, "uniform_random",
                              "Draws a tensor. Row i is the row that a growing table gives key i."))
      .FloatKernels<UniformKernel>();
  AddSeedAttr(AddSourceOp(ops, "gaussian_random", "Draws a tensor from a normal distribution.")
                  .Attr("mean", 0.0, "")
                  .Attr("std", 1.0, "The standard deviation."))
      .FloatKernels<GaussianKernel>();
}

}  // namespace sparsefluid::operators
