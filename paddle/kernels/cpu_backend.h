// The parts of the CPU backend. The files that define them are compiled once for each instruction
// set, and each copy keeps its symbols to itself: see cmake/instruction_sets.cmake.
#pragma once

#include "paddle/kernels/backend.h"

namespace sparsefluid::kernels::cpu {

std::unique_ptr<RowKernels> NewRowKernels();
std::unique_ptr<KeyIndex> NewKeyIndex();
template <class T>
std::unique_ptr<DenseKernels<T>> NewDenseKernels();
template <class T>
std::unique_ptr<MergeKernels<T>> NewMergeKernels();
template <class T>
std::unique_ptr<PoolKernels<T>> NewPoolKernels();

}  // namespace sparsefluid::kernels::cpu
