#include "paddle/executor/served_program.h"

#include "paddle/executor/replayed_plan.h"
#include "paddle/passes/fusion/fuse.h"
#include "paddle/passes/integer_feeds.h"

namespace sparsefluid {
namespace {

constexpr int64_t kMostBytesOfIdlePlan = 64
                                         << 20;  // So that one huge request is not kept for ever.

// A thread looks first where it last found room, and so mostly gets its own plan again.
thread_local size_t usual_idle_plan = 0;

// Only fusion declares the slots of lookups, so pruning must keep the lookups themselves.
Program Prepared(const Program& program, const Boundary& boundary) {
  Boundary declared = boundary;
  const std::string suffix = SlotsOfLookup("");
  for (std::string& name : declared.fetches) {
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  }
  return Fuse(WidenIntegerFeeds(Prune(program, declared), boundary), boundary);
}

}  // namespace

ServedProgram::ServedProgram(const Program& program, Boundary boundary,
                             std::shared_ptr<const Scope> scope)
    : boundary_(std::move(boundary)),
      program_(Prepared(program, boundary_)),
      scope_(std::move(scope)) {
  KeepPlan(TakePlan());
}

ServedProgram::~ServedProgram() {
  for (IdlePlan& idle : idle_) delete idle.plan.load();
}

void ServedProgram::Run(Span<const LoDTensor> feeds,
                        FunctionRef<void(Span<const LoDTensor>)> use) const {
  std::unique_ptr<ReplayedPlan> plan = TakePlan();
  use(plan->Run(feeds));
  if (plan->bytes() <= kMostBytesOfIdlePlan) KeepPlan(std::move(plan));
}

std::unique_ptr<ReplayedPlan> ServedProgram::TakePlan() const {
  for (size_t i = 0, first = usual_idle_plan; i < idle_.size(); ++i) {
    std::atomic<ReplayedPlan*>& idle = idle_[(first + i) % idle_.size()].plan;
    if (idle.load(std::memory_order_relaxed) == nullptr) continue;
    if (ReplayedPlan* const plan = idle.exchange(nullptr))
      return std::unique_ptr<ReplayedPlan>(plan);
  }
  return std::make_unique<ReplayedPlan>(program_, boundary_, *scope_);
}

void ServedProgram::KeepPlan(std::unique_ptr<ReplayedPlan> plan) const {
  for (size_t i = 0, first = usual_idle_plan; i < idle_.size(); ++i) {
    const size_t at = (first + i) % idle_.size();
    if (ReplayedPlan* none = nullptr; idle_[at].plan.compare_exchange_strong(none, plan.get())) {
      usual_idle_plan = at;
      std::ignore = plan.release();
      return;
    }
  }
}

}  // namespace sparsefluid
