// The parts of the CUDA backend.
#pragma once

#include "paddle/kernels/backend.h"

namespace sparsefluid::kernels::cuda {

std::unique_ptr<RowKernels> NewRowKernels();
std::unique_ptr<KeyIndex> NewKeyIndex();
template <class T>
std::unique_ptr<DenseKernels<T>> NewDenseKernels();
template <class T>
std::unique_ptr<MergeKernels<T>> NewMergeKernels();
template <class T>
std::unique_ptr<PoolKernels<T>> NewPoolKernels();

}  // namespace sparsefluid::kernels::cuda
