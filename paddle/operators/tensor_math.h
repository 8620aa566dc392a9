// Whole-tensor arithmetic on a kernel's place, so that a dense op reads like its formula.
#pragma once

#include "paddle/framework/runtime/kernel_context.h"
#include "paddle/kernels/dense_kernels.h"

namespace sparsefluid::operators {

// Between any two types, as the `cast` op does.
Tensor Cast(const KernelContext& c, const Tensor& x, DType dtype);

// Sets an output to these values, cast to its inferred type.
inline void SetCast(KernelContext& c, Key slot, const Tensor& values) {
  c.Set(slot, Cast(c, values, c.Out(slot).meta.dtype));
}

// What floats and int64 share. Results are new tensors, or an argument itself where there is
// nothing to do. In a Chainable op, they may be written only by the next KernelContext::Launch.
template <class T>
class NumberMath {
 public:
  using Formulas = kernels::Formulas<T>;

  explicit NumberMath(const KernelContext& c) : c_(c) {}

  // An input's values, cast to T.
  Tensor Read(Key slot) const { return Cast(c_, c_.Values(slot), DTypeOf<T>()); }

  Tensor Map(const typename Formulas::Unary& formula, const Tensor& x) const;
  Tensor Scale(const Tensor& x, double factor) const { return Map(kernels::Affine{factor}, x); }

  // The operands have one rank, and a size of 1 in either is broadcast.
  Tensor Zip(const typename Formulas::Binary& formula, const Tensor& x, const Tensor& y) const;
  Tensor Multiply(const Tensor& x, const Tensor& y) const { return Zip(kernels::Multiply{}, x, y); }
  Tensor Subtract(const Tensor& x, const Tensor& y) const { return Zip(kernels::Subtract{}, x, y); }
  Tensor Divide(const Tensor& x, const Tensor& y) const { return Zip(kernels::Divide{}, x, y); }

  // These two go between shapes of one rank, of which the smaller has 1 where they differ.
  Tensor Expand(const Tensor& x, const Dims& larger) const;
  Tensor Reduce(Tensor x, const Dims& smaller, const typename Formulas::Fold& fold = {}) const;

  // Of shape [1].
  Tensor Total(const Tensor& x) const { return Reduce(x.Reshaped({x.numel()}), {1}); }

  void ForEachSegment(const kernels::AxisTask<T>& task) const {
    Launch<&Numbers::ForEachSegment>(task);
  }

  Tensor New(const Dims& dims) const { return {c_.place(), DTypeOf<T>(), dims}; }

 protected:
  using Numbers = kernels::NumberKernels<T>;

  // Launches that method of the dense kernels, with copies of the arguments.
  template <auto Method, class... Arguments>
  void Launch(const Arguments&... arguments) const {
    c_.Launch(
        [dense = c_.kernels<T>().dense.get(), arguments...] { (dense->*Method)(arguments...); });
  }

  const KernelContext& c_;
};

template <class T>
class TensorMath : public NumberMath<T> {
 public:
  using NumberMath<T>::NumberMath;

  // The formula's `Gradient` of each of `at`, which is its input or its output.
  Tensor MapGradient(const kernels::UnaryFormula& formula, const Tensor& at,
                     const Tensor& grads) const;

  // Reduces as Reduce does. It gives 0 if there is nothing to average.
  Tensor Mean(const Tensor& x, const Dims& smaller) const;

  // Both are at the program's precision. The second returns [count, rows, columns].
  Tensor Product(kernels::Factor<T> x, kernels::Factor<T> y,
                 const kernels::Epilogue<T>& then = {}) const;
  Tensor BatchProduct(kernels::Factor<T> x, kernels::Factor<T> y, int64_t count,
                      double scale = 1) const;

 private:
  using Dense = kernels::DenseKernels<T>;
};

// DenseKernels::ForEachCell, through KernelContext::Launch.
template <class T>
void LaunchOnCells(const KernelContext& c, const kernels::CellTask<T>& task, int64_t rows,
                   int64_t width, int64_t depth) {
  c.Launch(
      [=, dense = c.kernels<T>().dense.get()] { dense->ForEachCell(task, rows, width, depth); });
}

}  // namespace sparsefluid::operators
