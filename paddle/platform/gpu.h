// All that the library asks of the CUDA runtime, driver and cuBLAS. A build links one of three
// implementations: cuda/, cuda/absent/, or the tests' emulation on the host.
//
// Calls act on the current device and throw Error on failure. Work is queued on the current
// stream: the device's default one, which orders it with any library that hands us an array, unless
// a StreamGuard says otherwise.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "paddle/base/product.h"
#include "paddle/platform/memory/growing_memory.h"
#include "paddle/platform/stream.h"

namespace sparsefluid::gpu {

struct Inventory {
  std::vector<std::string> names;
  std::vector<int64_t> memory_bytes;  // 0 where it is not known.
  std::string why_none;
};
// The driver is asked only once.
Inventory FindDevices();

int CurrentDevice();
inline Place CurrentPlace() { return {DeviceKind::kCuda, CurrentDevice()}; }
// Returns the thread's present context, perhaps none, for RestoreContext. Selecting the old device
// again would create a context there, and so take memory on a GPU that this process may not use.
void* SwitchToDevice(int index);
void RestoreContext(void* context);

// Null when the device is full. Aligned to 256 bytes.
std::byte* TryAllocate(int64_t bytes);
void Free(std::byte* data, int64_t bytes) noexcept;
std::unique_ptr<GrowingMemory> NewGrowingMemory();
// Host memory that the device copies to and from at full speed.
std::shared_ptr<std::byte> AllocatePinned(int64_t bytes);

// Either side may be pageable host memory, which is free to be used again on return.
void Copy(void* to, const void* from, int64_t bytes);
// Between the device and pinned memory, which is in use until the work queued so far is done.
void QueueCopy(void* to, const void* from, int64_t bytes);
// From the current device, after the work queued on both. Returns when it is done.
void CopyToDevice(int index, void* to, const void* from, int64_t bytes);
void SetBytes(void* data, int value, int64_t bytes);

// The end of what is now queued on the current stream. It may outlive the stream.
struct Event;
std::shared_ptr<Event> RecordEvent();
bool IsDone(const Event& event);

// Each returns once that work is done.
void Wait(Stream stream = CurrentStream());
void Wait(const Event& event);

// Names what is queued between the two, for NVIDIA's profilers.
void PushRange(const char* name);
void PopRange();

// No size may be zero.
template <class T>
void Multiply(const Products<T>& products);

}  // namespace sparsefluid::gpu
