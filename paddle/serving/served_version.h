// What a Scorer holds of one version. A model from `sparsefluid train` has a recipe, and takes raw
// cells. Any other program takes its feeds.
#pragma once

#include <optional>

#include "paddle/executor/served_program.h"
#include "paddle/serving/served_model.h"

namespace sparsefluid::serving {

// It never changes, so any number of threads may share one.
class ServedVersion {
 public:
  static inline const std::vector<std::string> kFiles = {kRecipeFile};

  explicit ServedVersion(compact::Version::Shared version);

  const compact::Version::Shared& version() const { return version_; }
  // Returns the names of the features or the feeds.
  const std::vector<std::string>& inputs() const;
  // Returns the names of the labels or the targets.
  const std::vector<std::string>& outputs() const;
  // Returns whether a caller's inputs, and the outputs, mean the same for both.
  bool ReadsAs(const ServedVersion& other) const;

  // Each throws if the version is of the other kind.
  const ServedModel& model() const;
  const ServedProgram& program() const;

 private:
  compact::Version::Shared version_;
  std::optional<ServedModel> model_;
  std::optional<ServedProgram> program_;
};

}  // namespace sparsefluid::serving
