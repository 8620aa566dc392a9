#include "paddle/executor/scorer.h"

#include <glog/logging.h>

#include <algorithm>

#include "paddle/serving/model_follower.h"
#include "paddle/serving/served_version.h"

namespace sparsefluid {
namespace {

using serving::ServedVersion;

template <class... Cells>
Scorer::Report ScoreWith(const serving::ServedModel& model, std::span<double> scores,
                         std::span<const Scorer::SharedCell> shared, const Cells&... cells) {
  serving::Request& request = serving::Request::OfThisThread(model.recipe());
  for (const Scorer::SharedCell& cell : shared) {
    const int64_t column = model.features().Find(cell.feature);
    Require(column >= 0, "the model has no feature \"", cell.feature, "\"");
    Require(!request.columns[column], "\"", cell.feature, "\" is shared twice");
    request.columns[column].emplace(&cell.text, 0);
  }
  request.ShareColumns();
  const int64_t rows = model.features().SetFrom(cells..., request.columns);
  Require(rows * model.heads() == std::ssize(scores), "there are ", rows, " rows, but room for ",
          scores.size(), " scores", model.heads() > 1 ? "; a row has one for each label" : "");
  model.Score(request, scores);
  request.remarks.RequireNoFault(model.recipe());
  const serving::Request::Tally total = request.total();
  return {model.version()->lineage().number, total.ids, total.unknown};
}

// Returns views of the feeds in the order of `names`. They last until this thread's next call.
Span<const LoDTensor> InOrder(std::span<const Scorer::Feed> feeds,
                              const std::vector<std::string>& names) {
  thread_local std::vector<LoDTensor> views;
  views.assign(names.size(), {});
  for (const auto& [name, value] : feeds) {
    const auto at = std::ranges::find(names, name);
    if (at == names.end())
      Fail("the program has no feed \"", name, "\"; its feeds are ", Join(names, ", "));
    LoDTensor& view = views[at - names.begin()];
    Require(!view.defined(), "the feed \"", name, "\" is given twice");
    Require(value.defined() && value.IsOn(CPUPlace()), "the feed \"", name,
            "\" has no value on the host");
    view = {Tensor::Borrow(nullptr, value.raw(), CPUPlace(), value.dtype(), value.dims()),
            value.lod()};
  }
  for (size_t i = 0; i < names.size(); ++i)
    Require(views[i].defined(), "the feed \"", names[i], "\" is missing");
  return SpanOf(views);
}

}  // namespace

struct Scorer::State {
  State(const std::filesystem::path& folder, ScorerOptions options)
      : follower(folder, options),
        features(follower.current()->inputs()),
        labels(follower.current()->outputs()) {}

  serving::Following<ServedVersion> follower;
  std::vector<std::string> features, labels;
};

Scorer::Scorer(const std::filesystem::path& folder, ScorerOptions options)
    : state_(std::make_unique<State>(folder, options)) {
  LOG_IF(WARNING, !problem().empty()) << problem();
}

Scorer::Scorer(Scorer&&) noexcept = default;
Scorer& Scorer::operator=(Scorer&&) noexcept = default;
Scorer::~Scorer() = default;

const std::vector<std::string>& Scorer::features() const { return state_->features; }
const std::vector<std::string>& Scorer::labels() const { return state_->labels; }

Scorer::Report Scorer::Score(std::span<const std::string_view> cells, std::span<double> scores,
                             std::span<const SharedCell> shared) const {
  return ScoreWith(state_->follower.current()->model(), scores, shared, cells);
}

Scorer::Report Scorer::Score(const ArrowSchema& schema, const ArrowArray& batch,
                             std::span<double> scores, std::span<const SharedCell> shared) const {
  return ScoreWith(state_->follower.current()->model(), scores, shared, schema, batch);
}

std::vector<LoDTensor> Scorer::Run(const std::vector<Feed>& feeds) const {
  std::vector<LoDTensor> copies;
  Run(feeds, [&](Span<const LoDTensor> targets) {
    for (const LoDTensor& target : targets)
      copies.emplace_back(target.CopyTo(CPUPlace()), LoD(target.lod().offsets()));
  });
  return copies;
}

int64_t Scorer::Run(std::span<const Feed> feeds,
                    FunctionRef<void(Span<const LoDTensor>)> use) const {
  const std::shared_ptr<const ServedVersion> served = state_->follower.current();
  const ServedProgram& program = served->program();
  program.Run(InOrder(feeds, program.boundary().feeds), use);
  return served->version()->lineage().number;
}

bool Scorer::Refresh() const { return state_->follower.Refresh(); }
int64_t Scorer::version() const { return state_->follower.current()->version()->lineage().number; }
std::string Scorer::problem() const { return state_->follower.problem(); }

}  // namespace sparsefluid
