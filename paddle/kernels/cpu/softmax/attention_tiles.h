// The CPU's attention.
#pragma once

#include "paddle/kernels/math/softmax/attention.h"

namespace sparsefluid::kernels::cpu {

// `Outputs` is AttentionResults or AttentionGrads. A sequence gets the same bits whatever the
// threads, and whatever other sequences are beside it.
template <class T, class Outputs>
void AttendInTiles(const Attention<T>& attention, const Outputs& outputs);

}  // namespace sparsefluid::kernels::cpu
