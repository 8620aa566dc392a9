// Small copies between the host and the current GPU, for which the host does not wait. They pass
// through pinned blocks, each of which is used again once its copy is done. Safe on any thread.
#pragma once

#include <memory>

#include "paddle/platform/gpu.h"

namespace sparsefluid {

// `from` is on the host, and is free to be used again on return.
void QueueUpload(void* to, const void* from, int64_t bytes);

struct QueuedDownload {
  std::shared_ptr<std::byte> copy;  // Valid once `arrival` is done.
  std::shared_ptr<gpu::Event> arrival;
};
QueuedDownload QueueDownload(const void* from, int64_t bytes);

}  // namespace sparsefluid
