// The exact checks of a step whose quick screening has met a NaN or a huge number.
#pragma once

#include "paddle/operators/common/row_moves.h"

namespace sparsefluid::operators {

// Each throws unless all is finite and within ±`limit`, once the rows that share an id have been
// added up.

// A tensor or a SelectedRows.
void RequireFiniteGradient(const KernelContext& c, const Argument& gradient,
                           const std::string& parameter, double limit);

// One lookup's share of a fused gradient, whose `rows` are taken to be those of `ids`.
template <class T>
struct LookupGradient {
  Tensor ids;
  kernels::Padding padding;
  kernels::SparseRows<T> rows;
};
template <class T>
void RequireFiniteGradient(const KernelContext& c, const std::vector<LookupGradient<T>>& lookups,
                           const Argument& parameter, double limit);

}  // namespace sparsefluid::operators
