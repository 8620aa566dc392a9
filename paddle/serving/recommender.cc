#include "paddle/executor/recommender.h"

#include <glog/logging.h>

#include "paddle/executor/compact_model.h"
#include "paddle/serving/model_follower.h"
#include "paddle/serving/served_model.h"
#include "paddle/serving/served_recommender.h"

namespace sparsefluid {
namespace {

using serving::ServedRecommender;

// What a `Following` keeps of each version.
class RecommenderVersion {
 public:
  static inline const std::vector<std::string> kFiles = {serving::kRecipeFile,
                                                         serving::kCatalogFile};

  explicit RecommenderVersion(const compact::Version::Shared& version)
      : number_(version->lineage().number),
        recipe_(RecipeOf(*version)),
        model_(recipe_, serving::Catalog::Parse(version->Part(PartOfFile(serving::kCatalogFile))),
               VariablesOf(version)) {}

  int64_t number() const { return number_; }

  bool ReadsAs(const RecommenderVersion& other) const { return recipe_.ReadsAs(other.recipe_); }

  Recommender::Found Find(ServedRecommender::Search search, std::string_view id, int64_t k) const {
    std::vector<Recommender::Item> items;
    const int64_t unknown = model_.Find(search, {model_.feature(search).KeyOf(id)}, k,
                                        [&](int64_t /*asked*/, std::string_view item, float score) {
                                          items.push_back({std::string(item), score});
                                        });
    return {std::move(items), number_, unknown == 0};
  }

 private:
  static Recipe RecipeOf(const compact::Version& version) {
    const std::vector<std::string> parts = version.part_names();
    const auto has = [&](const char* file) {
      return std::ranges::count(parts, PartOfFile(file)) > 0;
    };
    const std::string title = version.files()[0]->file.title();
    Require(has(serving::kRecipeFile), title, " is not a model from `sparsefluid train`");
    Recipe recipe = Recipe::Parse(version.Part(PartOfFile(serving::kRecipeFile)));
    if (!recipe.recommends())
      throw serving::OtherTaskError(title + " is a model of labels, which needs a Scorer");
    Require(has(serving::kCatalogFile), title, " is from an earlier release, and lacks ",
            serving::kCatalogFile, "; `sparsefluid compact` makes a copy of a model that has it");
    return recipe;
  }

  static std::shared_ptr<const Scope> VariablesOf(const compact::Version::Shared& version) {
    auto scope = std::make_shared<Scope>();
    LoadCompactModel(version, *scope, CPUPlace());
    return scope;
  }

  int64_t number_;
  Recipe recipe_;
  ServedRecommender model_;
};

}  // namespace

struct Recommender::State {
  State(const std::filesystem::path& folder, ScorerOptions options) : follower(folder, options) {}

  serving::Following<RecommenderVersion> follower;
};

Recommender::Recommender(const std::filesystem::path& folder, ScorerOptions options)
    : state_(std::make_unique<State>(folder, options)) {
  LOG_IF(WARNING, !problem().empty()) << problem();
}

Recommender::Recommender(Recommender&&) noexcept = default;
Recommender& Recommender::operator=(Recommender&&) noexcept = default;
Recommender::~Recommender() = default;

Recommender::Found Recommender::Recommend(std::string_view user, int64_t k) const {
  return state_->follower.current()->Find(ServedRecommender::Search::kRecommend, user, k);
}

Recommender::Found Recommender::Similar(std::string_view item, int64_t k) const {
  return state_->follower.current()->Find(ServedRecommender::Search::kSimilar, item, k);
}

bool Recommender::Refresh() const { return state_->follower.Refresh(); }
int64_t Recommender::version() const { return state_->follower.current()->number(); }
std::string Recommender::problem() const { return state_->follower.problem(); }

}  // namespace sparsefluid
