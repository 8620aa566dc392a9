#include "paddle/kernels/dense_kernels.h"
#include "paddle/operators/init/initializer_attrs.h"

namespace sparsefluid::operators {
namespace {

template <class T, class Distribution>
void Draw(KernelContext& c, Distribution distribution) {
  const Matrix<T> out = c.Allocate("Out").matrix<T>();
  const kernels::DrawRows<T, Distribution> task{distribution, out, c.Attr<int64_t>("first_row")};
  c.kernels<T>().dense->ForEachRow(task, out.rows, out.width);
}

OpSchema& AddRandomOp(OpRegistry& ops, const char* type, const char* doc) {
  return AddSourceOp(ops, type, doc)
      .Attr("first_row", int64_t{0}, "Draws the rows that a taller tensor has from this one on.");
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
  AddUniformAttrs(AddRandomOp(ops, "uniform_random",
                              "Draws a tensor. Row i is the row that a growing table gives key i."))
      .Ignores({"diag_step", "diag_val"})
      .FloatKernels<UniformKernel>();
  AddSeedAttr(AddRandomOp(ops, "gaussian_random", "Draws a tensor from a normal distribution.")
                  .Attr("mean", 0.0, "The mean.")
                  .Attr("std", 1.0, "The standard deviation."))
      .FloatKernels<GaussianKernel>();
}

}  // namespace sparsefluid::operators
