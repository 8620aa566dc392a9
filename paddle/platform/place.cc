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
  if (place.is_cpu()) return;
  const int current = gpu::CurrentDevice();
  if (current == place.index) return;
  gpu::SetDevice(place.index);
  previous_ = current;
}

PlaceGuard::~PlaceGuard() {
  try {
    if (previous_ >= 0) gpu::SetDevice(previous_);
  } catch (const Error& error) {
    LOG(WARNING) << error.what();
  }
}

}  // namespace sparsefluid
