// Whole-tensor arithmetic on a kernel's place, so that a dense op reads like its formula.
#pragma once

#include "paddle/framework/runtime/kernel_context.h"
#include "paddle/kernels/dense_kernels.h"

namespace sparsefluid::operators {

// Results are new tensors, or an argument itself where there is nothing to do.
template <class T>
class TensorMath {
 public:
  explicit TensorMath(const KernelContext& c) : c_(c) {}

  Tensor Map(const kernels::UnaryFormula& formula, const Tensor& x) const;
  Tensor Scale(const Tensor& x, double factor) const { return Map(kernels::Affine{factor}, x); }

  // The operands have one rank, and a size of 1 in either is broadcast.
  Tensor Zip(const kernels::BinaryFormula& formula, const Tensor& x, const Tensor& y) const;
  Tensor Multiply(const Tensor& x, const Tensor& y) const { return Zip(kernels::Multiply{}, x, y); }
  Tensor Subtract(const Tensor& x, const Tensor& y) const { return Zip(kernels::Subtract{}, x, y); }
  Tensor Divide(const Tensor& x, const Tensor& y) const { return Zip(kernels::Divide{}, x, y); }

  // These three go between shapes of one rank, of which the smaller has 1 where they differ.
  Tensor Expand(const Tensor& x, const Dims& larger) const;
  Tensor Reduce(Tensor x, const Dims& smaller, const kernels::Reduction& fold = {}) const;
  Tensor Mean(const Tensor& x, const Dims& smaller) const;  // 0 if there is nothing to average.

  // Of shape [1].
  Tensor Total(const Tensor& x) const { return Reduce(x.Reshaped({x.numel()}), {1}); }

  // Both are at the program's precision. The second returns [count, rows, columns].
  Tensor Product(kernels::Factor<T> x, kernels::Factor<T> y,
                 const kernels::Epilogue<T>& then = {}) const;
  Tensor BatchProduct(kernels::Factor<T> x, kernels::Factor<T> y, int64_t count,
                      double scale = 1) const;

 private:
  using Dense = kernels::DenseKernels<T>;

  Tensor New(const Dims& dims) const { return {c_.place(), DTypeOf<T>(), dims}; }
  // Launches that method of the dense kernels, with copies of the arguments.
  template <auto Method, class... Arguments>
  void Launch(const Arguments&... arguments) const {
    c_.Launch(
        [dense = c_.kernels<T>().dense.get(), arguments...] { (dense->*Method)(arguments...); });
  }

  const KernelContext& c_;
};

// DenseKernels::ForEachCell, through KernelContext::Launch.
template <class T>
void LaunchOnCells(const KernelContext& c, const kernels::CellTask<T>& task, int64_t rows,
                   int64_t width, int64_t depth) {
  c.Launch(
      [=, dense = c.kernels<T>().dense.get()] { dense->ForEachCell(task, rows, width, depth); });
}

// Between any two types, as the `cast` op does.
Tensor Cast(const KernelContext& c, const Tensor& x, DType dtype);

}  // namespace sparsefluid::operators
