// The CPU's exact search by inner product.
#pragma once

#include "paddle/kernels/math/retrieval/best_items.h"

namespace sparsefluid::kernels::cpu {

// As RetrievalKernels::Run describes it.
template <class T>
void SearchInTiles(const Search<T>& search);

}  // namespace sparsefluid::kernels::cpu
