#include "paddle/executor/scorer.h"

#include <glog/logging.h>

#include <condition_variable>
#include <thread>

#include "paddle/serving/model_follower.h"

namespace sparsefluid {
namespace {

using serving::ModelFollower;

constexpr std::chrono::milliseconds kBetweenLooks{100};

void Watch(const std::stop_token& stop, ModelFollower* follower) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::string reported = follower->problem();
  for (std::unique_lock lock(mutex);
       !stopped.wait_for(lock, stop, kBetweenLooks, [&] { return stop.stop_requested(); });) {
    follower->Refresh();
    const std::string problem = follower->problem();
    LOG_IF(WARNING, !problem.empty() && problem != reported) << problem;
    reported = problem;
  }
}

template <class... Cells>
Scorer::Report ScoreWith(const ModelFollower& follower, std::span<double> scores,
                         std::span<const Scorer::SharedCell> shared, const Cells&... cells) {
  const std::shared_ptr<const serving::ServedModel> model = follower.current();
  serving::Request& request = serving::Request::OfThisThread(model->recipe());
  for (const Scorer::SharedCell& cell : shared) {
    const int64_t column = model->features().Find(cell.feature);
    Require(column >= 0, "the model has no feature \"", cell.feature, "\"");
    Require(!request.columns[column], "\"", cell.feature, "\" is shared twice");
    request.columns[column].emplace(&cell.text, 0);
  }
  request.ShareColumns();
  const int64_t rows = model->features().SetFrom(cells..., request.columns);
  Require(rows * model->heads() == std::ssize(scores), "there are ", rows, " rows, but room for ",
          scores.size(), " scores", model->heads() > 1 ? "; a row has one for each label" : "");
  model->Score(request, scores);
  request.remarks.RequireNoFault(model->recipe());
  const auto [ids, unknown] = request.total();
  return {model->version()->lineage().number, ids, unknown};
}

}  // namespace

struct Scorer::State {
  State(const std::filesystem::path& folder, compact::Verify verify)
      : follower(folder, verify),
        features(follower.current()->features().names()),
        labels(follower.current()->labels()) {}

  ModelFollower follower;
  std::vector<std::string> features, labels;
  std::jthread watcher;  // Last, so that it ends first.
};

Scorer::Scorer(const std::filesystem::path& folder, ScorerOptions options)
    : state_(std::make_unique<State>(
          folder, options.verify ? compact::Verify::kAtOnce : compact::Verify::kOnFirstUse)) {
  LOG_IF(WARNING, !problem().empty()) << problem();
  if (options.watch) state_->watcher = std::jthread(Watch, &state_->follower);
}

Scorer::Scorer(Scorer&&) noexcept = default;
Scorer& Scorer::operator=(Scorer&&) noexcept = default;
Scorer::~Scorer() = default;

const std::vector<std::string>& Scorer::features() const { return state_->features; }
const std::vector<std::string>& Scorer::labels() const { return state_->labels; }

Scorer::Report Scorer::Score(std::span<const std::string_view> cells, std::span<double> scores,
                             std::span<const SharedCell> shared) const {
  return ScoreWith(state_->follower, scores, shared, cells);
}

Scorer::Report Scorer::Score(const ArrowSchema& schema, const ArrowArray& batch,
                             std::span<double> scores, std::span<const SharedCell> shared) const {
  return ScoreWith(state_->follower, scores, shared, schema, batch);
}

bool Scorer::Refresh() const { return state_->follower.Refresh(); }
int64_t Scorer::version() const { return state_->follower.current()->version()->lineage().number; }
std::string Scorer::problem() const { return state_->follower.problem(); }

}  // namespace sparsefluid
