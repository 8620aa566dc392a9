#include "click_model.h"

#include "paddle/io/folder_snapshot.h"

namespace sf = sparsefluid;

ClickModel::ClickModel(const std::filesystem::path& folder) {
  // The recipe and the weights must be of one version, though a trainer may be replacing them.
  sf::ReadFolder(folder, [&](const sf::FolderSnapshot& snapshot) {
    encoder_ = std::make_unique<sf::Encoder>(sf::Recipe::Parse(snapshot.ReadAll("recipe.json")));
    model_ = sf::LoadModel(snapshot, {.folder = folder}, scope_, sf::CPUPlace());
  });
}

std::vector<double> ClickModel::Score(sf::Executor& executor,
                                      std::span<const Sample> samples) const {
  std::vector<std::string_view> cells;
  for (const Sample& sample : samples) {
    for (const std::string& column : encoder_->features()) {
      sf::Require(sample.contains(column), "there is no column \"", column, "\"");
      cells.emplace_back(sample.at(column));
    }
  }
  std::vector<sf::Feed> feeds;
  for (const auto& [name, value] : encoder_->Encode(cells)) feeds.push_back({name, value});
  return executor.Run(model_.program, scope_, feeds, model_.fetches)[0]
      .tensor()
      ->ToVector<double>();
}
