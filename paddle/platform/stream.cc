#include "paddle/platform/stream.h"

#include <glog/logging.h>

#include "paddle/base/error.h"
#include "paddle/platform/gpu.h"

namespace sparsefluid {
namespace {

thread_local Place guarded_place;
thread_local Stream guarded_stream = nullptr;

}  // namespace

Stream StreamOn(Place place) { return place == guarded_place ? guarded_stream : nullptr; }

Stream CurrentStream() {
  return guarded_stream != nullptr ? StreamOn(gpu::CurrentPlace()) : nullptr;
}

StreamGuard::StreamGuard(Place place, Stream stream)
    : place_(place),
      on_place_(place),
      previous_place_(guarded_place),
      previous_stream_(guarded_stream) {
  if (place.is_cpu()) return;
  guarded_place = place;
  guarded_stream = stream;
}

StreamGuard::~StreamGuard() {
  try {
    if (!place_.is_cpu()) gpu::Wait();
  } catch (const Error& error) {
    LOG(WARNING) << error.what();
  }
  guarded_place = previous_place_;
  guarded_stream = previous_stream_;
}

}  // namespace sparsefluid
