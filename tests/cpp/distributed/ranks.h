// What the tests of several ranks share.
#pragma once

#include "paddle/testing/thread_communicator.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {

using Group = std::shared_ptr<ProcessGroup>;

inline auto AllFailWith(const std::string& text) {
  return testing::ThrowsMessage<CollectiveError>(testing::HasSubstr(text));
}

}  // namespace sparsefluid
