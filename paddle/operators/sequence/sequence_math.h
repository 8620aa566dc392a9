// Whole-tensor steps between the rows of sequences and one row for each sequence.
#pragma once

#include "paddle/framework/runtime/kernel_context.h"
#include "paddle/kernels/dense_kernels.h"

namespace sparsefluid::operators {

template <class T>
Tensor Pooled(const KernelContext& c, const Tensor& rows, kernels::Bags bags, T if_empty = 0,
              const T* weights = nullptr) {
  Tensor out(c.place(), DTypeOf<T>(), rows.dims().With(0, bags.count()));
  const Matrix<const T> x = rows.matrix<const T>();
  if (IsASum(bags.pooling)) {
    const kernels::Lookup<T> in_turn{{nullptr, x.rows}, bags, if_empty, out.data<T>(), weights};
    c.kernels<T>().pool->LookUp(x, JustOne(in_turn));
  } else {
    c.kernels<T>().dense->ForEachCell(kernels::PickFromBags<T>{bags, x, if_empty, out.data<T>()},
                                      bags.count(), x.width, 1 + x.rows / bags.offsets.size);
  }
  return out;
}

// Gives each of the `count` rows its bag's row, scaled as its pooling would.
template <class T>
Tensor Spread(const KernelContext& c, const Tensor& pooled, kernels::Bags bags, int64_t count) {
  Tensor out(c.place(), DTypeOf<T>(), pooled.dims().With(0, count));
  c.kernels<T>().pool->Spread(bags, pooled.matrix<const T>(), out.matrix<T>());
  return out;
}

}  // namespace sparsefluid::operators
