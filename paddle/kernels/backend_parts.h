// The parts that a backend is assembled from. The files that define them are compiled with
// SPARSEFLUID_BACKEND set to their namespace, `cpu` or `cuda`. The CPU's are compiled once for each
// instruction set, and each copy keeps its symbols to itself: see cmake/instruction_sets.cmake.
#pragma once

#include "paddle/kernels/backend.h"
#include "paddle/kernels/dense_kernels.h"

namespace sparsefluid::kernels::SPARSEFLUID_BACKEND {

std::unique_ptr<RowKernels> NewRowKernels();
std::unique_ptr<TableKernels> NewTableKernels();
std::unique_ptr<KeyIndex> NewKeyIndex();
std::unique_ptr<ScoringKernels> NewScoringKernels();
std::unique_ptr<NumberKernels<int64_t>> NewIntegerKernels();
template <class T>
std::unique_ptr<DenseKernels<T>> NewDenseKernels();
template <class T>
std::unique_ptr<MergeKernels<T>> NewMergeKernels();
template <class T>
std::unique_ptr<PoolKernels<T>> NewPoolKernels();
template <class T>
const RetrievalKernels<T>* TheRetrievalKernels();
template <class T>
const SoftmaxKernels<T>* TheSoftmaxKernels();
template <class T>
const ManyRowKernels<T>* TheManyRowKernels();
const ManyKeyKernels* TheManyKeyKernels();
const TableWorkKernels* TheTableWorkKernels();

template <class T>
FloatKernels<T> NewFloatKernels() {
  return {NewDenseKernels<T>(),     NewMergeKernels<T>(),   NewPoolKernels<T>(),
          TheRetrievalKernels<T>(), TheSoftmaxKernels<T>(), TheManyRowKernels<T>()};
}

inline const Backend& Assembled() {
  static const auto* const backend =
      new Backend{NewRowKernels(),          NewTableKernels(),         NewKeyIndex,
                  NewFloatKernels<float>(), NewFloatKernels<double>(), {NewIntegerKernels()},
                  NewScoringKernels(),      TheManyKeyKernels(),       TheTableWorkKernels()};
  return *backend;
}

}  // namespace sparsefluid::kernels::SPARSEFLUID_BACKEND
