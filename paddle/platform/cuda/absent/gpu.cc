// gpu.h for a build without the CUDA toolkit.
#include "paddle/platform/gpu.h"

#include "paddle/base/error.h"

namespace sparsefluid::gpu {
namespace {

constexpr const char* kWhy = "sparsefluid was built without the CUDA toolkit";

}  // namespace

Inventory FindDevices() { return {.why_none = kWhy}; }
int CurrentDevice() { Fail(kWhy); }
void* SwitchToDevice(int /*index*/) { Fail(kWhy); }
void RestoreContext(void* /*context*/) { Fail(kWhy); }
std::byte* TryAllocate(int64_t /*bytes*/) { Fail(kWhy); }
void Free(std::byte* /*data*/, int64_t /*bytes*/) noexcept {}
std::unique_ptr<GrowingMemory> NewGrowingMemory() { Fail(kWhy); }
std::shared_ptr<std::byte> AllocatePinned(int64_t /*bytes*/) { Fail(kWhy); }
void Copy(void* /*to*/, const void* /*from*/, int64_t /*bytes*/) { Fail(kWhy); }
void QueueCopy(void* /*to*/, const void* /*from*/, int64_t /*bytes*/) { Fail(kWhy); }
void CopyToDevice(int /*index*/, void* /*to*/, const void* /*from*/, int64_t /*bytes*/) {
  Fail(kWhy);
}
void SetBytes(void* /*data*/, int /*value*/, int64_t /*bytes*/) { Fail(kWhy); }
std::shared_ptr<Event> RecordEvent() { Fail(kWhy); }
bool IsDone(const Event& /*event*/) { Fail(kWhy); }
void Wait(Stream /*stream*/) { Fail(kWhy); }
void Wait(const Event& /*event*/) { Fail(kWhy); }
void PushRange(const char* /*name*/) {}
void PopRange() {}

}  // namespace sparsefluid::gpu
