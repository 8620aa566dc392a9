// Stands in for the .cu files in a build without the CUDA toolkit.
#include "paddle/kernels/backend.h"

#include "paddle/base/error.h"
#include "paddle/platform/gpu.h"

namespace sparsefluid::kernels {

const Backend& CudaBackend() { Fail(gpu::FindDevices().why_none); }

}  // namespace sparsefluid::kernels
