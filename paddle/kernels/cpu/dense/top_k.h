// The CPU's way to do the work of KeepLargest.
#pragma once

#include "paddle/kernels/math/numbers/top_k_task.h"

namespace sparsefluid::kernels::cpu {

// Gives the results of task(i) for each i in [0, count).
template <class T>
void KeepLargestByThreshold(const KeepLargest<T>& task, int64_t count);

}  // namespace sparsefluid::kernels::cpu
