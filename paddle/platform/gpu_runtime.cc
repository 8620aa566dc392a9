#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include "paddle/base/error.h"
#include "paddle/platform/gpu.h"
#include "paddle/platform/gpu_check.h"

namespace sparsefluid::gpu {
namespace {

constexpr const char* kForked =
    "CUDA cannot be used in a process forked after it started; start workers with \"spawn\"";

bool ForkedSinceFirstUse() {
  static const pid_t first_user = getpid();
  return getpid() != first_user;
}

bool IsOnDevice(const void* address) {
  cudaPointerAttributes found{};
  Check(cudaPointerGetAttributes(&found, address), "to place an address");
  return found.type == cudaMemoryTypeDevice;
}

}  // namespace

void Check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  Fail("CUDA failed ", doing, ": ", cudaGetErrorString(status));
}

Inventory FindDevices() {
  if (ForkedSinceFirstUse()) return {.why_none = kForked};
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    return {.why_none =
                Str("no usable GPU and driver were found (", cudaGetErrorString(status), ")")};
  }
  Inventory found{.why_none = "none is visible"};
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties{};
    Check(cudaGetDeviceProperties(&properties, index), "to describe a device");
    found.names.emplace_back(properties.name);
  }
  return found;
}

int CurrentDevice() {
  Require(!ForkedSinceFirstUse(), kForked);
  int index = 0;
  Check(cudaGetDevice(&index), "to find the current device");
  return index;
}

void SetDevice(int index) { Check(cudaSetDevice(index), "to select a device"); }

std::byte* TryAllocate(int64_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  Check(status, "to allocate");
  return static_cast<std::byte*>(data);
}

// A failure means that the runtime is shutting down, and it takes the memory with it.
void Free(std::byte* data, int64_t /*bytes*/) noexcept { cudaFree(data); }

std::shared_ptr<std::byte> AllocatePinned(int64_t bytes) {
  void* data = nullptr;
  Check(cudaHostAlloc(&data, bytes, cudaHostAllocPortable), "to allocate pinned memory");
  return {static_cast<std::byte*>(data), cudaFreeHost};
}

void Copy(void* to, const void* from, int64_t bytes) {
  Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, CurrentStream()), "to copy");
  if (!IsOnDevice(to) || !IsOnDevice(from)) Wait();
}

void SetBytes(void* data, int value, int64_t bytes) {
  Check(cudaMemsetAsync(data, value, bytes, CurrentStream()), "to fill memory");
}

void Wait() { Check(cudaStreamSynchronize(CurrentStream()), "while running kernels"); }

void PushRange(const char* name) { nvtxRangePushA(name); }
void PopRange() { nvtxRangePop(); }

}  // namespace sparsefluid::gpu
