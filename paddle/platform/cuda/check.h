// What the files that call CUDA share.
#pragma once

#include <cuda_runtime_api.h>

#include "paddle/platform/stream.h"

namespace sparsefluid::gpu {

// Turns the runtime's status codes into Errors.
void Check(cudaError_t status, const char* doing);

// The driver is reached through the runtime, so that the library does not link against it.
void* FindInDriver(const char* name);
template <class Function>
Function* LoadFromDriver(const char* name) {
  return reinterpret_cast<Function*>(FindInDriver(name));
}

}  // namespace sparsefluid::gpu
