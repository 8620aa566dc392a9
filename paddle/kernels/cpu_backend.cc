#include "paddle/kernels/cpu_backend.h"

namespace sparsefluid::kernels {

template <>
const Backend& CpuBackend<Isa::SPARSEFLUID_ISA>() {
  using namespace cpu;
  static const auto* const backend =
      new Backend{NewRowKernels(),
                  NewKeyIndex,
                  {NewDenseKernels<float>(), NewMergeKernels<float>(), NewPoolKernels<float>()},
                  {NewDenseKernels<double>(), NewMergeKernels<double>(), NewPoolKernels<double>()}};
  return *backend;
}

}  // namespace sparsefluid::kernels
