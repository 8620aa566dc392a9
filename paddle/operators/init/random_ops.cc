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
  void Compute(KernelContext& c) const override { Draw<T>(c, NormalOf<Normal>(c)); }
};

template <class T>
struct TruncatedGaussianKernel final : OpKernel {
  void Compute(KernelContext& c) const override { Draw<T>(c, NormalOf<TruncatedNormal>(c)); }
};

}  // namespace

void RegisterRandomOps(OpRegistry& ops) {
  AddUniformAttrs(AddRandomOp(ops, "uniform_random",
                              "Draws a tensor. Row i is the row that a growing table gives key i."))
      .Ignores({"diag_step", "diag_val"})
      .FloatKernels<UniformKernel>();
  AddSeedAttr(AddNormalAttrs(AddRandomOp(ops, "gaussian_random",
                                         "Draws a tensor from a normal distribution.")))
      .FloatKernels<GaussianKernel>();
  AddSeedAttr(
      AddNormalAttrs(AddRandomOp(
          ops, "truncated_gaussian_random",
          "Draws a tensor from a normal distribution, but only within two `std` of the mean.")))
      .FloatKernels<TruncatedGaussianKernel>();
}

}  // namespace sparsefluid::operators
