#include "paddle/executor/serving/served_model.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "paddle/executor/compact_model.h"
#include "paddle/kernels/backend.h"

namespace sparsefluid::serving {
namespace {

using Role = Recipe::Role;

constexpr int64_t kNumbersInTile = 1 << 15;  // Of the rows that are scored together.
constexpr int64_t kMostRowsInTile = 32;
constexpr int64_t kItemsAtOnce = 64;

const kernels::ScoringKernels& Kernels() { return *kernels::BackendFor(CPUPlace()).scoring; }

std::string_view RecipeIn(const compact::Version& version) {
  const compact::VersionFile& base = *version.files()[0];
  Require(base.parts.contains(PartOfFile(kRecipeFile)), base.file.title(),
          " is not a model from `sparsefluid train`");
  return version.Part(PartOfFile(kRecipeFile));
}

bool IsSingle(const Recipe::Column& column) {
  return column.is_feature() && column.role != Role::kBag;
}

std::vector<std::string> LabelsOf(const Recipe& recipe) {
  std::multimap<int, std::string> by_head;
  for (const Recipe::Column& column : recipe.columns) {
    if (column.role == Role::kLabel) by_head.emplace(column.head, column.name);
  }
  std::vector<std::string> names;
  names.reserve(by_head.size());
  for (const auto& [head, name] : by_head) names.push_back(name);
  return names;
}

// A vector that never shrinks, so that it is not filled again.
template <class T>
T* AtLeast(std::vector<T>& items, int64_t count) {
  if (std::ssize(items) < count) items.resize(count);
  return items.data();
}

void Count(Span<const int64_t> keys, const std::byte* const* rows, Request::Tally& tally) {
  for (int64_t i = 0; i < keys.size; ++i) {
    tally.ids += keys[i] != kMissingKey ? 1 : 0;
    tally.unknown +=
        static_cast<int>(keys[i] != kMissingKey) & static_cast<int>(rows[i] == nullptr);
  }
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
  for (const auto [ids, unknown] : tallies) sum = {sum.ids + ids, sum.unknown + unknown};
  return sum;
}

ServedModel::ServedModel(compact::Version::Shared version)
    : version_(std::move(version)),
      reader_(Recipe::Parse(RecipeIn(*version_))),
      features_(recipe()),
      table_(version_->table(kTableName)),
      blended_(reader_, table_),
      labels_(LabelsOf(recipe())),
      width_(table_.format().width),
      key_count_(reader_.single_count() + std::ssize(reader_.crosses())),
      fields_(key_count_ + std::ssize(reader_.bag_columns())),
      network_(*version_, data::NetworkSpec::Parse(RecipeIn(*version_)), fields_, width_) {
  for (int64_t i = 0; i < std::ssize(recipe().columns); ++i) {
    if (IsSingle(recipe().columns[i])) singles_.push_back(i);
  }
}

bool ServedModel::ReadsAs(const ServedModel& other) const {
  const auto is_like = [](const Recipe::Column& a, const Recipe::Column& b) {
    return a.name == b.name && a.role == b.role && a.separator == b.separator && a.head == b.head &&
           a.has_values == b.has_values && a.position_edges.empty() == b.position_edges.empty();
  };
  return recipe().key_rule == other.recipe().key_rule && network_.HasTasksOf(other.network_) &&
         std::ranges::equal(recipe().columns, other.recipe().columns, is_like);
}

void ServedModel::Score(Request& request, std::span<double> scores) const {
  const int64_t size = (fields_ + 1) * width_, heads = network_.heads();
  const int64_t count = std::ssize(scores) / heads;
  const int64_t rows_each = std::clamp<int64_t>(kNumbersInTile / size, 1, kMostRowsInTile);
  const bool has_shared = std::ranges::count(request.is_shared, 1) > 0;
  request.shared.assign(size, 0);
  request.keys_by_field.resize(reader_.single_count());
  if (has_shared) {
    FillSingles(request, true, 0, {request.shared.data(), 1, size});
    FillBags(request, true, 0, {request.shared.data(), 1, size});
  }
  const int64_t copied_from = has_shared ? 0 : fields_ * width_;
  for (int64_t first = 0; first < count; first += rows_each) {
    const int64_t rows = std::min(rows_each, count - first);
    const Matrix<float> samples{AtLeast(request.samples, rows * size), rows, size};
    for (int64_t i = 0; i < rows; ++i) {
      std::copy(request.shared.begin() + copied_from, request.shared.end(),
                samples.row(i) + copied_from);
    }
    FillSingles(request, false, first, samples);
    FillCrosses(request, samples);
    FillBags(request, false, first, samples);
    network_.Score(samples, &scores[first * heads], request.network);
  }
}

void ServedModel::FillSingles(Request& request, bool is_shared, int64_t first,
                              Matrix<float> samples) const {
  const int64_t rows = samples.rows, most = key_count_ * rows;
  int64_t* const keys = AtLeast(is_shared ? request.shared_keys : request.keys, most);
  double* const numbers = AtLeast(request.numbers, most);
  const std::byte** const found = AtLeast(request.rows, most);
  const auto for_each_column = [&](auto visit) {
    int64_t at = 0;
    for (const int64_t column : singles_) {
      if ((request.is_shared[column] != 0) != is_shared) continue;
      const int64_t width = data::WidthOf(recipe().columns[column]);
      visit(column, width, at);
      at += width * rows;
    }
    return at;
  };

  const int64_t count = for_each_column([&](int64_t column, int64_t width, int64_t at) {
    reader_.ReadKeys(column, reader_.CellsOf(column, request.columns), first,
                     {keys + at, width, rows}, numbers, request.remarks);
  });
  table_.FindRows({keys, count}, found);
  const kernels::ScoringKernels& kernels = Kernels();
  for_each_column([&](int64_t column, int64_t width, int64_t at) {
    kernels::RowType type = table_.format().type;
    if (recipe().columns[column].role == Role::kId) {
      Count({keys + at, rows}, found + at, request.tallies[column]);
    } else if (recipe().knots > 0) {
      blended_.FindRows({keys + at, width * rows}, found + at);
      type = kernels::RowType::kFloat32;
    }
    for (int64_t i = 0, field = reader_.first_key(column); i < width; ++i, ++field) {
      request.keys_by_field[field] = {keys + at + i * rows, rows};
      kernels.Decode(type, found + at + i * rows, width_,
                     {samples.data + field * width_, rows, samples.width});
    }
  });
}

void ServedModel::FillCrosses(Request& request, Matrix<float> samples) const {
  const int64_t rows = samples.rows, count = rows * std::ssize(reader_.crosses());
  if (count == 0) return;
  int64_t* const keys = AtLeast(request.cross_keys, count);
  const std::byte** const found = AtLeast(request.rows, count);
  for (int64_t* next = keys; const std::vector<int64_t>& fields : reader_.crosses()) {
    for (int64_t row = 0; row < rows; ++row) {
      *next++ = data::CrossKey(fields, [&](int64_t field) {
        const Span<const int64_t> its = request.keys_by_field[field];
        return its[std::min(row, its.size - 1)];
      });
    }
  }
  table_.FindRows({keys, count}, found);
  for (int64_t at = 0, field = reader_.single_count(); at < count; at += rows, ++field) {
    Kernels().Decode(table_.format().type, found + at, width_,
                     {samples.data + field * width_, rows, samples.width});
  }
}

void ServedModel::FillBags(Request& request, bool is_shared, int64_t first,
                           Matrix<float> samples) const {
  for (int64_t field = key_count_; field < fields_; ++field) {
    const int64_t column = reader_.bag_columns()[field - key_count_];
    if ((request.is_shared[column] != 0) != is_shared) continue;
    const data::Cells& cells = reader_.CellsOf(column, request.columns);
    for (int64_t i = 0; i < samples.rows; ++i) {
      data::Bag& bag = request.bag;
      bag.keys.clear();
      bag.values.clear();
      bag.offsets.clear();
      reader_.ReadBag(column, cells, first + i, bag, request.remarks);
      PoolBag(request, column, samples.row(i) + field * width_, samples.row(i) + fields_ * width_);
    }
  }
}

void ServedModel::PoolBag(Request& request, int64_t column, float* pooled,
                          float* within_bags) const {
  const Recipe::Column& about = recipe().columns[column];
  const data::Bag& bag = request.bag;
  const int64_t count = std::ssize(bag.keys);
  const kernels::ScoringKernels& kernels = Kernels();
  const std::byte** const found = AtLeast(request.rows, kItemsAtOnce);
  float* const squares = AtLeast(request.items, (kItemsAtOnce + 1) * width_);
  std::fill_n(pooled, width_, 0);
  std::fill_n(squares, width_, 0);
  for (int64_t first = 0; first < count; first += kItemsAtOnce) {
    const Span<const int64_t> keys =
        SpanOf(bag.keys).Slice(first, std::min(first + kItemsAtOnce, count));
    const Matrix<float> items{squares + width_, keys.size, width_};
    table_.FindRows(keys, found);
    Count(keys, found, request.tallies[column]);
    kernels.Decode(table_.format().type, found, width_, items);
    for (int64_t i = 0; about.has_values && i < items.rows; ++i) {
      const float factor = bag.values[first + i] * static_cast<float>(1 / about.unit);
      for (float& number : Span<float>{items.row(i), width_}) number *= factor;
    }
    kernels.AddUp(items, pooled, squares);
  }
  const float share = 1 / std::sqrt(static_cast<float>(std::max<int64_t>(count, 1)));
  for (int64_t j = 0; j < width_; ++j) {
    if (about.has_values) {
      within_bags[j] += squares[j] - pooled[j] * pooled[j];  // Each id counts as a field.
    } else {
      pooled[j] *= share;
    }
  }
}

}  // namespace sparsefluid::serving
