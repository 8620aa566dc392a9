// A model that `sparsefluid train` saved, for scoring raw feature values.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "paddle/base/features.h"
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
  struct Feature {
    std::string column;
    sparsefluid::IdFeature ids;
    std::optional<sparsefluid::NumberFeature> buckets;
    std::string separator;

    const std::string& CellOf(const Sample& sample) const;
  };

  sparsefluid::LoDTensor KeysOf(std::span<const Sample> samples) const;
  static sparsefluid::LoDTensor BagsOf(const Feature& bag, std::span<const Sample> samples);

  std::vector<Feature> singles_;
  std::vector<Feature> bags_;
  sparsefluid::Scope scope_;
  sparsefluid::Model model_;
};
