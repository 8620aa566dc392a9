// Whole-tensor arithmetic on a kernel's place, so that a dense op reads like its formula.
#pragma once

#include "paddle/framework/kernel_context.h"

namespace sparsefluid::operators {

// Results are new tensors, or an argument itself where there is nothing to do.
template <class T>
class TensorMath {
 public:
  explicit TensorMath(const KernelContext& c) : place_(c.place()), dense_(*c.kernels<T>().dense) {}

  Tensor Map(const kernels::UnaryFormula& formula, const Tensor& x) const;
  Tensor Scale(const Tensor& x, double factor) const { return Map(kernels::Affine{factor}, x); }

  // The operands have one rank, and a size of 1 in either is broadcast.
  Tensor Zip(const kernels::BinaryFormula& formula, const Tensor& x, const Tensor& y) const;
  Tensor Multiply(const Tensor& x, const Tensor& y) const { return Zip(kernels::Multiply{}, x, y); }

  // These two go between shapes of one rank, of which the smaller has 1 where they differ.
  Tensor Expand(const Tensor& x, const Dims& larger) const;
  Tensor Reduce(Tensor x, const Dims& smaller, const kernels::Reduction& fold = {}) const;

  // Of shape [1].
  Tensor Total(const Tensor& x) const { return Reduce(x.Reshaped({x.numel()}), {1}); }

  Tensor Product(kernels::Factor<T> x, kernels::Factor<T> y,
                 const kernels::Epilogue<T>& then = {}) const;

 private:
  Tensor New(const Dims& dims) const { return {place_, DTypeOf<T>(), dims}; }

  Place place_;
  const kernels::DenseKernels<T>& dense_;
};

}  // namespace sparsefluid::operators
