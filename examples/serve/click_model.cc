#include "click_model.h"

#include <nlohmann/json.hpp>

#include "paddle/io/folder_snapshot.h"

namespace sf = sparsefluid;

// docs/formats.md defines recipe.json, and the model's feeds.
ClickModel::ClickModel(const std::filesystem::path& folder) {
  // The recipe and the weights must be of one version, though a trainer may be replacing them.
  nlohmann::json recipe;
  sf::ReadFolder(folder, [&](const sf::FolderSnapshot& snapshot) {
    recipe = nlohmann::json::parse(snapshot.ReadAll("recipe.json"));
    model_ = sf::LoadModel(snapshot, {.folder = folder}, scope_, sf::CPUPlace());
  });
  sf::Require(recipe.at("version") == 1, "the model is of a newer format");
  for (const std::string name_space : recipe.at("features")) {
    for (const auto& column : recipe.at("columns")) {
      if (column.at("namespace") != name_space) continue;
      Feature feature{column.at("name"), sf::IdFeature(name_space)};
      if (column.at("role") == "number") feature.buckets.emplace(name_space, column.at("edges"));
      if (column.at("role") == "bag") feature.separator = column.at("separator");
      (feature.separator.empty() ? singles_ : bags_).push_back(feature);
    }
  }
}

std::vector<double> ClickModel::Score(sf::Executor& executor,
                                      std::span<const Sample> samples) const {
  std::vector<sf::Feed> feeds;
  if (!singles_.empty()) feeds.push_back({"keys", KeysOf(samples)});
  for (size_t i = 0; i < bags_.size(); ++i) {
    feeds.push_back({sf::Str("bag.", i), BagsOf(bags_[i], samples)});
  }
  return executor.Run(model_.program, scope_, feeds, model_.fetches)[0]
      .tensor()
      ->ToVector<double>();
}

const std::string& ClickModel::Feature::CellOf(const Sample& sample) const {
  const auto cell = sample.find(column);
  sf::Require(cell != sample.end(), "there is no column \"", column, "\"");
  return cell->second;
}

sf::LoDTensor ClickModel::KeysOf(std::span<const Sample> samples) const {
  std::vector<int64_t> keys;
  for (const Sample& sample : samples) {
    for (const Feature& feature : singles_) {
      const std::string& cell = feature.CellOf(sample);
      keys.push_back(feature.buckets ? feature.buckets->KeyOf(cell) : feature.ids.KeyOf(cell));
    }
  }
  return sf::Tensor::FromVector(keys, {std::ssize(samples), std::ssize(singles_)});
}

sf::LoDTensor ClickModel::BagsOf(const Feature& bag, std::span<const Sample> samples) {
  std::vector<int64_t> keys;
  std::vector<int64_t> offsets = {0};
  for (const Sample& sample : samples) {
    bag.ids.AppendBag(bag.CellOf(sample), bag.separator, keys);
    offsets.push_back(std::ssize(keys));
  }
  return {sf::Tensor::FromVector(keys, {std::ssize(keys), 1}), sf::LoD({offsets})};
}
