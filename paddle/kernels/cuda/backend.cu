#include "paddle/kernels/backend_parts.h"

namespace sparsefluid::kernels {

std::unique_ptr<ScoringKernels> cuda::NewScoringKernels() { return nullptr; }

const Backend& CudaBackend() { return cuda::Assembled(); }

}  // namespace sparsefluid::kernels
