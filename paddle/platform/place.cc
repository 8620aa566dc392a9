#include "paddle/platform/place.h"

#include <glog/logging.h>

#include "paddle/base/error.h"
#include "paddle/platform/gpu.h"

namespace sparsefluid {

Place CUDAPlace(int index) {
  const gpu::Inventory found = gpu::FindDevices();
  Require(!found.names.empty(), "CUDAPlace(", index, ") needs a GPU, but ", found.why_none);
  Require(index >= 0 && index < std::ssize(found.names), "CUDAPlace(", index,
          ") does not exist: the GPUs are numbered 0 to ", found.names.size() - 1);
  return {DeviceKind::kCuda, index};
}

std::string ToString(Place place) {
  return place.is_cpu() ? "CPUPlace" : Str("CUDAPlace(", place.index, ")");
}

PlaceGuard::PlaceGuard(Place place) {
  if (place.is_cpu() || gpu::CurrentDevice() == place.index) return;
  previous_context_ = gpu::SwitchToDevice(place.index);
}

PlaceGuard::~PlaceGuard() {
  try {
    if (previous_context_) gpu::RestoreContext(*previous_context_);
  } catch (const Error& error) {
    LOG(WARNING) << error.what();
  }
}

void ReleaseOn(Place place, FunctionRef<void()> release) noexcept try {
  const PlaceGuard guard(place);
  release();
} catch (const Error& error) {
  VLOG(1) << error.what();
}

}  // namespace sparsefluid
