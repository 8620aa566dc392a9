// Where memory lives and kernels run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "paddle/base/function_ref.h"

namespace sparsefluid {

enum class DeviceKind : uint8_t { kCpu, kCuda };

struct Place {
  DeviceKind kind = DeviceKind::kCpu;
  int index = 0;

  bool is_cpu() const { return kind == DeviceKind::kCpu; }
  bool operator==(const Place&) const = default;
};

constexpr Place CPUPlace() { return {}; }

// Throws, saying why, if that GPU cannot be used.
Place CUDAPlace(int index);

std::string ToString(Place place);

// Makes a place's GPU current on this thread while it lives. Does nothing for the CPU.
class PlaceGuard {
 public:
  explicit PlaceGuard(Place place);
  ~PlaceGuard();
  PlaceGuard(const PlaceGuard&) = delete;
  PlaceGuard& operator=(const PlaceGuard&) = delete;

 private:
  std::optional<void*> previous_context_;
};

// For destructors: calls `release` with that place current. Where it cannot be, in a forked child
// or once CUDA has shut down, there is nothing left to release.
void ReleaseOn(Place place, FunctionRef<void()> release) noexcept;

}  // namespace sparsefluid
