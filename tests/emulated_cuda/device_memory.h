// The emulated GPU's memory. The host cannot touch it outside a DeviceAccess, so host code that
// reads a device pointer crashes here as it would on a real GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

namespace sparsefluid::emulated {

// Full of junk, and aligned to 256 bytes. Null when there is no room.
std::byte* AllocateOnDevice(int64_t bytes);
void FreeOnDevice(std::byte* data, int64_t bytes);
bool IsOnDevice(const void* address);

// Also gives this thread the device to itself, as one stream would.
class DeviceAccess {
 public:
  DeviceAccess();
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;

 private:
  std::unique_lock<std::mutex> lock_;
};

}  // namespace sparsefluid::emulated
