#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

#include "paddle/base/error.h"
#include "paddle/platform/cuda/check.h"
#include "paddle/platform/gpu.h"

namespace sparsefluid::gpu {
namespace {

constexpr const char* kForked =
    "CUDA cannot be used in a process forked after it started; start workers with \"spawn\"";

bool ForkedSinceFirstUse() {
  static bool forked = false;
  [[maybe_unused]] static const int watching =
      pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return forked;
}

bool IsOnDevice(const void* address) {
  cudaPointerAttributes found{};
  Check(cudaPointerGetAttributes(&found, address), "to place an address");
  return found.type == cudaMemoryTypeDevice;
}

Inventory AskForDevices() {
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
    found.memory_bytes.push_back(static_cast<int64_t>(properties.totalGlobalMem));
  }
  return found;
}

}  // namespace

struct Event {
  Place place = CurrentPlace();
  cudaEvent_t handle = nullptr;
};

void Check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  Fail("CUDA failed ", doing, ": ", cudaGetErrorString(status));
}

void* FindInDriver(const char* name) {
  constexpr unsigned kApiVersion = 12000;
  void* function = nullptr;
  Check(cudaGetDriverEntryPointByVersion(name, &function, kApiVersion, cudaEnableDefault, nullptr),
        "to reach the driver");
  Require(function != nullptr, "the CUDA driver has no ", name);
  return function;
}

Inventory FindDevices() {
  if (ForkedSinceFirstUse()) return {.why_none = kForked};
  static const Inventory* const found = new Inventory(AskForDevices());
  return *found;
}

int CurrentDevice() {
  Require(!ForkedSinceFirstUse(), kForked);
  int index = 0;
  Check(cudaGetDevice(&index), "to find the current device");
  return index;
}

void* SwitchToDevice(int index) {
  static auto* const get_context = LoadFromDriver<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext previous = nullptr;
  Require(get_context(&previous) == CUDA_SUCCESS, "CUDA failed to find the current context");
  Check(cudaSetDevice(index), "to select a device");
  return previous;
}

void RestoreContext(void* context) {
  static auto* const set_context = LoadFromDriver<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  Require(set_context(static_cast<CUcontext>(context)) == CUDA_SUCCESS,
          "CUDA failed to restore a context");
}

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
  return {static_cast<std::byte*>(data), [place = CurrentPlace()](std::byte* pinned) {
            ReleaseOn(place, [&] { cudaFreeHost(pinned); });
          }};
}

void QueueCopy(void* to, const void* from, int64_t bytes) {
  Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, CurrentStream()), "to copy");
}

void Copy(void* to, const void* from, int64_t bytes) {
  QueueCopy(to, from, bytes);
  if (!IsOnDevice(to) || !IsOnDevice(from)) Wait();
}

// A plain copy cannot reach the mapped pages of another device's table.
void CopyToDevice(int index, void* to, const void* from, int64_t bytes) {
  {
    const PlaceGuard destination({DeviceKind::kCuda, index});
    Wait();
  }
  Check(cudaMemcpyPeerAsync(to, index, from, CurrentDevice(), bytes, CurrentStream()),
        "to copy between devices");
  Wait();
}

void SetBytes(void* data, int value, int64_t bytes) {
  Check(cudaMemsetAsync(data, value, bytes, CurrentStream()), "to fill memory");
}

std::shared_ptr<Event> RecordEvent() {
  std::shared_ptr<Event> event(new Event, [](Event* done) {
    if (done->handle != nullptr) ReleaseOn(done->place, [&] { cudaEventDestroy(done->handle); });
    delete done;
  });
  Check(cudaEventCreateWithFlags(&event->handle, cudaEventDisableTiming), "to create an event");
  Check(cudaEventRecord(event->handle, CurrentStream()), "to record an event");
  return event;
}

bool IsDone(const Event& event) {
  const cudaError_t status = cudaEventQuery(event.handle);
  if (status != cudaErrorNotReady) Check(status, "while running kernels");
  return status == cudaSuccess;
}

void Wait(Stream stream) { Check(cudaStreamSynchronize(stream), "while running kernels"); }

void Wait(const Event& event) {
  const PlaceGuard guard(event.place);
  Check(cudaEventSynchronize(event.handle), "while running kernels");
}

void PushRange(const char* name) { nvtxRangePushA(name); }
void PopRange() { nvtxRangePop(); }

}  // namespace sparsefluid::gpu
