// A model that `sparsefluid train` saved, for scoring raw feature values.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "paddle/data/encoder.h"
#include "paddle/executor/executor.h"
#include "paddle/executor/saved_model.h"

// Each cell's text, by the name that its column had in training.
using Sample = std::map<std::string, std::string>;

// Any number of threads may share one, each with an Executor of its own.
class ClickModel {
 public:
  explicit ClickModel(const std::filesystem::path& folder);

  std::vector<double> Score(sparsefluid::Executor& executor, std::span<const Sample> samples) const;

 private:
  std::unique_ptr<sparsefluid::Encoder> encoder_;
  sparsefluid::Scope scope_;
  sparsefluid::Model model_;
};
