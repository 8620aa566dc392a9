// Turns the CUDA runtime's status codes into Errors.
#pragma once

#include <cuda_runtime_api.h>

#include "paddle/platform/stream.h"

namespace sparsefluid::gpu {

void Check(cudaError_t status, const char* doing);

}  // namespace sparsefluid::gpu
