// Brings a run's small fetches from a GPU to the host within the one wait that ends the run, where
// copying each afterwards would wait again.
#pragma once

#include <memory>
#include <vector>

#include "paddle/framework/variable.h"

namespace sparsefluid {

class FetchDownload {
 public:
  // Queues copies of those of the dense `fetches` that are on the current GPU and fit.
  void Queue(const std::vector<const Variable*>& fetches);

  // Returns a host copy of the fetch at that position, or an undefined tensor if it was left out.
  // Wait for the GPU first.
  Tensor Take(size_t position) const;

 private:
  std::vector<Tensor> staged_;          // By position. They borrow from the memory below.
  std::shared_ptr<std::byte> staging_;  // Pinned.
  int64_t staging_bytes_ = 0;
};

}  // namespace sparsefluid
