// All the kernels of one target: CUDA, or the CPU with one instruction set. Operators are written
// against these interfaces, so each is written and compiled once.
#pragma once

#include <memory>

#include "paddle/kernels/key_index.h"
#include "paddle/kernels/merge_kernels.h"
#include "paddle/kernels/pool_kernels.h"
#include "paddle/kernels/row_kernels.h"
#include "paddle/kernels/scoring_kernels.h"
#include "paddle/kernels/table_kernels.h"
#include "paddle/platform/isa.h"
#include "paddle/platform/place.h"

namespace sparsefluid::kernels {

// Their headers bring every formula and task, so only the files that call them include those.
template <class T>
class DenseKernels;
class ManyKeyKernels;
template <class T>
class ManyRowKernels;
class TableWorkKernels;
template <class T>
class NumberKernels;
template <class T>
class RetrievalKernels;
template <class T>
class SoftmaxKernels;

template <class T>
struct FloatKernels {
  std::unique_ptr<const DenseKernels<T>> dense;
  std::unique_ptr<const MergeKernels<T>> merge;
  std::unique_ptr<const PoolKernels<T>> pool;
  const RetrievalKernels<T>* retrieval;
  const SoftmaxKernels<T>* softmax;
  const ManyRowKernels<T>* many;
};

struct IntegerKernels {
  std::unique_ptr<const NumberKernels<int64_t>> dense;
};

struct Backend {
  std::unique_ptr<const RowKernels> rows;
  std::unique_ptr<const TableKernels> table;
  std::unique_ptr<KeyIndex> (*new_key_index)();
  FloatKernels<float> float32;
  FloatKernels<double> float64;
  IntegerKernels int64;
  std::unique_ptr<const ScoringKernels> scoring;  // Null for CUDA.
  const ManyKeyKernels* many_keys;
  const TableWorkKernels* table_work;  // Null for the CPU.

  template <class T>
  const auto& of() const {
    if constexpr (std::is_same_v<T, float>) {
      return float32;
    } else if constexpr (std::is_same_v<T, int64_t>) {
      return int64;
    } else {
      return float64;
    }
  }
};

// CUDA kernels run on the current device: hold a PlaceGuard.
const Backend& BackendFor(Place place);

// What BackendFor chooses among. Only those that the build includes are defined.
template <Isa>
const Backend& CpuBackend();
const Backend& CudaBackend();

}  // namespace sparsefluid::kernels
