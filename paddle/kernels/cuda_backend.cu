#include "paddle/kernels/cuda_backend.cuh"

namespace sparsefluid::kernels {

const Backend& CudaBackend() {
  using namespace cuda;
  static const auto* const backend =
      new Backend{NewRowKernels(),
                  NewKeyIndex,
                  {NewDenseKernels<float>(), NewMergeKernels<float>(), NewPoolKernels<float>()},
                  {NewDenseKernels<double>(), NewMergeKernels<double>(), NewPoolKernels<double>()}};
  return *backend;
}

}  // namespace sparsefluid::kernels
