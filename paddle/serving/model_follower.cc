#include "paddle/serving/model_follower.h"

#include <shared_mutex>
#include <utility>

#include "paddle/executor/compact_model.h"
#include "paddle/platform/fork_barrier.h"

namespace sparsefluid::serving {

ModelFollower::ModelFollower(const std::filesystem::path& folder, compact::Verify verify)
    : follower_(folder, verify) {
  if (!compact::HoldsCompactModel(folder)) {
    ReadFolder(follower_.folder(), [&](const FolderSnapshot& snapshot) { Load(snapshot); });
    return;
  }
  if (!follower_.CatchUp()) Fail(follower_.problem());
  Serve(follower_.current());
  problem_ = follower_.problem();
}

ModelFollower::ModelFollower(const FolderSnapshot& snapshot) : follower_(snapshot.folder()) {
  Load(snapshot);
}

std::shared_ptr<const ServedModel> ModelFollower::current() const {
  const std::lock_guard lock(latest_mutex_);
  return current_;
}

std::string ModelFollower::problem() const {
  const std::lock_guard lock(latest_mutex_);
  return problem_;
}

bool ModelFollower::Refresh() {
  const std::shared_lock no_fork(ForkBarrier::Get());
  const std::lock_guard refreshing(refreshing_);
  std::erase_if(retired_, [](const auto& model) { return model.use_count() == 1; });
  const size_t retired_before = retired_.size();
  std::string problem;
  try {
    problem = Follow();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  const std::lock_guard lock(latest_mutex_);
  problem_.swap(problem);
  return retired_.size() > retired_before;
}

std::string ModelFollower::Follow() {
  const auto trying = [&](auto serve) {
    try {
      refusal_.clear();
      serve();
    } catch (const std::exception& error) {
      refusal_ = error.what();
    }
  };
  if (compact::HoldsCompactModel(follower_.folder())) {
    // The deltas are served before the base that they lead to is verified.
    for (int step = 0; step < 2 && follower_.Advance(); ++step)
      trying([&] { Serve(follower_.current()); });
    return refusal_.empty() ? follower_.problem() : refusal_;
  }
  if (!snapshot_ || !snapshot_->IsCurrent()) {
    const FolderSnapshot snapshot(follower_.folder());
    trying([&] { Load(snapshot); });
    if (!snapshot.IsCurrent()) refusal_.clear();  // The next call loads the newer one.
  }
  return refusal_;
}

void ModelFollower::Load(const FolderSnapshot& snapshot) {
  snapshot_ = snapshot;
  Require(snapshot.Has(kRecipeFile), snapshot.folder().string(),
          " holds no model from `sparsefluid train`");
  Serve(SavedParts(snapshot).Load({kRecipeFile}));
}

void ModelFollower::Serve(const compact::Version::Shared& version) {
  auto next = std::make_shared<const ServedModel>(version);
  if (current_) {
    Require(next->ReadsAs(*current_), "version ", version->lineage().number, " in ",
            follower_.folder().string(),
            " has other columns or another task; load the folder again to serve it");
    retired_.push_back(current_);
  }
  const std::lock_guard lock(latest_mutex_);
  current_.swap(next);
}

}  // namespace sparsefluid::serving
