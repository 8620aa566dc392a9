#include "paddle/executor/executor.h"

#include <algorithm>

#include "paddle/executor/plan.h"

namespace sparsefluid {
namespace {

constexpr size_t kPlansKept = 32;

}  // namespace

Executor::Executor(Place place) : step_(place) {}

Executor::~Executor() = default;

std::vector<Variable> Executor::Run(const Program& program, const Scope& scope,
                                    const std::vector<Feed>& feeds,
                                    const std::vector<std::string>& fetches) {
  return Run(Prepare(program, scope, feeds, fetches), feeds, FetchedLoD::kAllowed);
}

Plan& Executor::Prepare(const Program& program, const Scope& scope, const std::vector<Feed>& feeds,
                        const std::vector<std::string>& fetches) {
  const auto found = std::find_if(plans_.begin(), plans_.end(), [&](const Plan& plan) {
    return plan.IsFor(program, scope, feeds, fetches);
  });
  if (found != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, found);
  } else {
    plans_.emplace_front(program, scope, feeds, fetches);
    if (plans_.size() > kPlansKept) plans_.pop_back();
  }
  return plans_.front();
}

std::vector<Variable> Executor::Run(Plan& plan, const std::vector<Feed>& feeds, FetchedLoD lods) {
  const PlaceGuard guard(step_.place());
  return plan.Run(feeds, step_, lods);
}

}  // namespace sparsefluid
