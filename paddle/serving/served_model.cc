#include "paddle/serving/served_model.h"

#include <algorithm>
#include <numeric>

#include "paddle/executor/compact_model.h"
#include "paddle/kernels/math/ids.h"
#include "paddle/serving/model_follower.h"

namespace sparsefluid::serving {
namespace {

constexpr int64_t kNumbersInTile = 1 << 15;  // So that a tile's rows stay in the cache.
constexpr int64_t kMostRowsInTile = 48;
constexpr size_t kMostWaysOfSharing = 16;

Recipe RecipeIn(const compact::Version& version) {
  const compact::VersionFile& base = *version.files()[0];
  Require(base.parts.contains(PartOfFile(kRecipeFile)), base.file.title(),
          " is not a model from `sparsefluid train`");
  Recipe recipe = Recipe::Parse(version.Part(PartOfFile(kRecipeFile)));
  if (recipe.recommends()) {
    throw OtherTaskError(
        "this model recommends items, and a Scorer takes only one with labels; "
        "use a Recommender, or `sparsefluid recommend`, `serve` or `export`");
  }
  return recipe;
}

int64_t RowsInTile(const data::SampleReader& reader, const compact::Version& version) {
  int64_t width = 1;
  for (const auto& [name, table] : version.tables()) width = std::max(width, table.format().width);
  const int64_t fields = reader.key_count() + std::ssize(reader.bag_columns());
  return std::clamp<int64_t>(kNumbersInTile / (fields * width), 1, kMostRowsInTile);
}

// For one column of `keys`, and of the `slots` that go with them. Returns how many ids it adds.
int64_t Count(Matrix<const int64_t> keys, const int64_t* slots, int64_t column,
              Request::Tally& tally) {
  int64_t missing = 0, without_slot = 0;  // A missing id has no slot either.
  for (int64_t at = column; at < keys.rows * keys.width; at += keys.width) {
    missing += keys.data[at] == kMissingKey ? 1 : 0;
    without_slot += slots[at] == kernels::kNoSlot ? 1 : 0;
  }
  tally.ids += keys.rows - missing;
  tally.unknown += without_slot - missing;
  return keys.rows - missing;
}

// Returns how many rows have a key in any of the `width` columns from `column` on.
int64_t FilledRows(Matrix<const int64_t> keys, int64_t column, int64_t width) {
  static_assert(kMissingKey == 0);
  int64_t count = 0;
  for (int64_t row = 0; row < keys.rows; ++row) {
    const int64_t* const own = keys.row(row) + column;
    count += std::accumulate(own + 1, own + width, *own, std::bit_or()) != 0 ? 1 : 0;
  }
  return count;
}

}  // namespace

Request& Request::OfThisThread(const Recipe& recipe) {
  thread_local Request request;
  request.columns.assign(recipe.columns.size(), std::nullopt);
  request.is_shared.assign(recipe.columns.size(), 0);
  request.tallies.assign(recipe.columns.size(), {});
  request.remarks.Reset(recipe.columns.size());
  return request;
}

void Request::ShareColumns() {
  std::ranges::transform(columns, is_shared.begin(),
                         [](const auto& cells) { return cells.has_value(); });
}

Request::Tally Request::total() const {
  Tally sum;
  for (const Tally& own : tallies) sum = {sum.ids + own.ids, sum.unknown + own.unknown};
  return sum;
}

ServedModel::ServedModel(compact::Version::Shared version)
    : version_(std::move(version)),
      reader_(RecipeIn(*version_)),
      features_(recipe()),
      feed_names_(data::FeedNamesOf(reader_)),
      model_(LoadProgram()),
      program_(model_, std::vector<char>(feed_names_.size()), scope_),
      rows_in_tile_(RowsInTile(reader_, *version_)) {
  for (const int64_t i : reader_.label_columns()) labels_.push_back(recipe().columns[i].name);
}

Model ServedModel::LoadProgram() const {
  Model model = LoadCompactModel(version_, *scope_, CPUPlace());
  std::vector<std::string> names;
  for (const data::FeedName& feed : feed_names_) names.push_back(feed.name);
  const auto has_columns = [&](const std::string& name, int64_t count) {
    return model.program.Var(name).dims.Fits({kUnknown, count});
  };
  Require(std::ranges::is_permutation(names, model.feeds) && model.fetches.size() == 1 &&
              has_columns(model.fetches[0], heads()) &&
              IsFloat(model.program.Var(model.fetches[0]).dtype) &&
              (reader_.key_count() == 0 || has_columns(names[0], reader_.key_count())),
          version_->files()[0]->file.title(),
          " does not fit its recipe: its program has other feeds or labels");
  model.feeds = names;
  return model;
}

void ServedModel::Score(Request& request, std::span<double> scores) const {
  const SharedProgram with_shared_bags = ProgramWithSharedBags(request);
  const RequestProgram& program = with_shared_bags ? *with_shared_bags : program_;
  const int64_t count = std::ssize(scores) / heads();
  for (int64_t first = 0; first < count; first += rows_in_tile_) {
    const int64_t rows = std::min(rows_in_tile_, count - first);
    const Span<const LoDTensor> feeds = request.feeds.Fill(reader_, request, first, rows);
    const auto tally = [&](size_t feed, Span<const int64_t> slots) {
      Tally(request, feed, feeds[feed], slots, first == 0);
    };
    if (first == 0) program.RunShared(feeds, rows, request.memory, tally);
    program.RunRows(feeds, rows, request.memory, tally, [&](const Tensor& target) {
      Require(target.numel() == rows * heads(), "the model's program gave ", target.dims(),
              " scores for ", rows, " rows");
      double* const out = &scores[first * heads()];
      target.dtype() == DType::kFloat64 ? std::ranges::copy(target.span<const double>(), out).out
                                        : std::ranges::copy(target.span<const float>(), out).out;
    });
  }
}

ServedModel::SharedProgram ServedModel::ProgramWithSharedBags(Request& request) const {
  std::vector<char>& shared = request.shared_feeds;
  shared.clear();
  for (const data::FeedName& feed : feed_names_) {
    shared.push_back(feed.bag_column >= 0 ? request.is_shared[feed.bag_column] : 0);
  }
  if (std::ranges::count(shared, 1) == 0) return nullptr;
  const std::lock_guard lock(sharing_mutex_);
  for (const auto& [feeds, program] : by_shared_feeds_) {
    if (feeds == shared) return program;
  }
  if (by_shared_feeds_.size() == kMostWaysOfSharing) by_shared_feeds_.pop_front();
  return by_shared_feeds_
      .emplace_back(shared, std::make_shared<RequestProgram>(model_, shared, scope_))
      .second;
}

// A shared cell counts once.
void ServedModel::Tally(Request& request, size_t feed, const LoDTensor& keys,
                        Span<const int64_t> slots, bool is_first) const {
  const Matrix<const int64_t> all = keys.matrix<const int64_t>();
  if (const int64_t bag = feed_names_[feed].bag_column; bag >= 0) {
    Count(all, slots.data, 0, request.tallies[bag]);
    const Span<const int64_t> offsets = keys.lod().placed_innermost();
    for (int64_t row = 1; row < offsets.size; ++row)
      request.tallies[bag].filled_rows += offsets[row] > offsets[row - 1] ? 1 : 0;
    return;
  }
  if (feed > 0) return;  // Only "keys" has ids.
  const auto new_rows = [&](int64_t column) -> Matrix<const int64_t> {
    return {all.data, request.is_shared[column] == 0 ? all.rows : (is_first ? 1 : 0), all.width};
  };
  for (const int64_t column : reader_.id_columns()) {
    Request::Tally& tally = request.tallies[column];
    tally.filled_rows += Count(new_rows(column), slots.data, reader_.first_key(column), tally);
  }
  for (const int64_t column : reader_.number_columns()) {
    request.tallies[column].filled_rows += FilledRows(new_rows(column), reader_.first_key(column),
                                                      data::WidthOf(recipe().columns[column]));
  }
}

}  // namespace sparsefluid::serving
