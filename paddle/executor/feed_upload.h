// Sends a run's small feeds from the host to a GPU in one copy, which the host does not wait for.
#pragma once

#include <memory>
#include <vector>

#include "paddle/framework/variable.h"

namespace sparsefluid {

class FeedUpload {
 public:
  // Moves the tensors and offsets that it takes to `place`, which must be the current GPU, and
  // leaves the rest where they are. Wait for the GPU before calling it again.
  void Send(const std::vector<Variable*>& feeds, Place place);

 private:
  std::shared_ptr<std::byte> staging_;  // Pinned.
  int64_t staging_bytes_ = 0;
};

}  // namespace sparsefluid
