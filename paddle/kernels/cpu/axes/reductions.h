// The CPU's NumberKernels::Reduce.
#pragma once

#include "paddle/kernels/math/formulas.h"
#include "paddle/kernels/math/numbers/axis_tasks.h"

namespace sparsefluid::kernels::cpu {

// The order of a result's terms depends only on `shape.length`, and on whether `shape.inner` is 1.
template <class T>
void ReduceInPieces(const typename Formulas<T>::Fold& fold, AroundAxis shape, const T* x, T* out);

}  // namespace sparsefluid::kernels::cpu
