#include "paddle/platform/stream.h"

#include <glog/logging.h>

#include "paddle/base/error.h"
#include "paddle/platform/gpu.h"

namespace sparsefluid {
namespace {

thread_local Stream current = nullptr;

}  // namespace

Stream CurrentStream() { return current; }

StreamGuard::StreamGuard(Place place, Stream stream)
    : place_(place), on_place_(place), previous_(current) {
  if (!place.is_cpu()) current = stream;
}

StreamGuard::~StreamGuard() {
  try {
    if (!place_.is_cpu()) gpu::Wait();
  } catch (const Error& error) {
    LOG(WARNING) << error.what();
  }
  current = previous_;
}

}  // namespace sparsefluid
