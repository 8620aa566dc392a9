// Keeps the newest good version of a trainer's model, whether its folder is compact or not.
//
// Any number of threads may share one. Refresh takes the ForkBarrier and then `refreshing_` for all
// its work. `latest_mutex_` is last, and is held only to copy or swap what it guards.
#pragma once

#include <mutex>
#include <optional>

#include "paddle/io/compact/follower.h"
#include "paddle/io/folder_snapshot.h"
#include "paddle/serving/served_model.h"

namespace sparsefluid::serving {

class ModelFollower {
 public:
  // Both throw if there is no model to serve.
  ModelFollower(const std::filesystem::path& folder, compact::Verify verify);
  explicit ModelFollower(const FolderSnapshot& snapshot);

  std::shared_ptr<const ServedModel> current() const;
  // Why that is not the folder's newest. Empty if it is.
  std::string problem() const;

  // Returns whether there is a new `current()`. A bad folder is a `problem()`, and no error.
  bool Refresh();

 private:
  // Returns the problem.
  std::string Follow();
  void Load(const FolderSnapshot& snapshot);
  void Serve(const compact::Version::Shared& version);

  std::mutex refreshing_;
  compact::Follower follower_;
  std::optional<FolderSnapshot> snapshot_;  // The last that was tried, if it is not compact.
  std::string refusal_;                     // Why the last version that was tried is not served.
  // Freed here, so that no request pays for it.
  std::vector<std::shared_ptr<const ServedModel>> retired_;

  mutable std::mutex latest_mutex_;
  std::shared_ptr<const ServedModel> current_;
  std::string problem_;
};

}  // namespace sparsefluid::serving
