// The CPU's elementwise kernels, as dense_kernels.h describes them.
#pragma once

#include "paddle/base/views.h"
#include "paddle/kernels/math/numbers/chain.h"

namespace sparsefluid::kernels::cpu {

template <class T>
void MapNumbers(const typename Formulas<T>::Unary& formula, Span<const T> x, T* out);

template <class T>
void ZipNumbers(const typename Formulas<T>::Binary& formula, const Broadcast& layout, const T* x,
                const T* y, T* out);

template <class T>
void MapGradients(const UnaryFormula& formula, Span<const T> at, const T* grads, T* out);

template <class T>
void RunChainInTiles(Span<const ChainLink> links);

}  // namespace sparsefluid::kernels::cpu
