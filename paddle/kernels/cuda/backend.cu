#include "paddle/kernels/backend_parts.h"

namespace sparsefluid::kernels {

const Backend& CudaBackend() { return cuda::Assembled(); }

}  // namespace sparsefluid::kernels
