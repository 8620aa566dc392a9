#include "paddle/distributed/asked.h"

#include "paddle/base/error.h"

namespace sparsefluid {
namespace {

constexpr int64_t kRememberedPasses = 4;
// A pass that fails never ends, so the age of a pull is bounded in collectives too.
constexpr int64_t kRememberedCollectives = 4096;

}  // namespace

void PullMemory::Remember(int64_t pull, AskedInPull asked) {
  pulls_.erase(pulls_.begin(), pulls_.lower_bound(pull - kRememberedCollectives));
  pulls_[pull] = {pass_, std::move(asked)};
}

void PullMemory::EndPass() {
  ++pass_;
  while (!pulls_.empty() && pulls_.begin()->second.pass < pass_ - kRememberedPasses) {
    pulls_.erase(pulls_.begin());
  }
}

Asked PullMemory::Recall(int rank, Ticket ticket) const {
  Require(Has(ticket), "rank ", rank, " sends the gradient of a lookup that failed on this rank");
  return pulls_.at(ticket.pull).asked.at(rank).at(ticket.request);
}

}  // namespace sparsefluid
