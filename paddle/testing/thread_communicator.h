// A job whose ranks are threads of this process, so that a test needs no launcher.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "paddle/distributed/process_group.h"

namespace sparsefluid {

// Returns the ranks' Communicators, in order. Each is for a thread of its own. Once one has been
// aborted or destroyed, the others' calls throw, as they do if the ranks' calls differ.
std::vector<std::unique_ptr<Communicator>> ThreadCommunicators(int ranks);

// Calls `rank_main` on that many threads, each with its own group as the current one, and waits for
// them. A Scope joins the job through SetProcessGroup. If a rank throws, the others get its message
// in a CollectiveError from their next collective, and this rethrows the rank's own exception.
void RunRanks(int ranks,
              const std::function<void(const std::shared_ptr<ProcessGroup>& group)>& rank_main);

}  // namespace sparsefluid
