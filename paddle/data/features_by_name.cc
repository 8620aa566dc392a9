#include "paddle/data/features_by_name.h"

#include <algorithm>

namespace sparsefluid::data {

FeaturesByName::FeaturesByName(const Recipe& recipe) : recipe_(recipe) {
  for (int64_t i = 0; i < std::ssize(recipe.columns); ++i) {
    const Recipe::Column& column = recipe.columns[i];
    if (!column.is_feature()) continue;
    names_.push_back(column.name);
    features_.push_back(i);
    by_name_.emplace(column.name, i);
    by_name_[column.name_space] = i;
  }
  Require(!names_.empty(), "the recipe has no feature");
}

int64_t FeaturesByName::Find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? -1 : found->second;
}

int64_t FeaturesByName::SetFrom(std::span<const std::string_view> cells, Columns& columns) const {
  const int64_t width = std::ranges::count_if(features_, [&](int64_t i) { return !columns[i]; });
  Require(width > 0, "at least one feature must differ between the rows");
  Require(std::ssize(cells) % width == 0, "each row needs ", width, " cells, but there are ",
          cells.size());
  for (int64_t at = 0; const int64_t i : features_) {
    if (!columns[i]) columns[i].emplace(cells.empty() ? nullptr : &cells[at++], width);
  }
  return std::ssize(cells) / width;
}

int64_t FeaturesByName::SetFrom(const ArrowSchema& schema, const ArrowArray& batch,
                                Columns& columns) const {
  Require(schema.release != nullptr && batch.release != nullptr &&
              std::string_view(schema.format) == "+s" && schema.n_children == batch.n_children,
          "expected an Arrow record batch, which is an array of structs");
  for (int64_t child = 0; child < schema.n_children; ++child) {
    const char* const name = schema.children[child]->name;
    if (const int64_t i = name != nullptr ? Find(name) : -1; i >= 0 && !columns[i]) {
      SetColumn(recipe_.columns[i], schema, batch, child, columns[i]);
    }
  }
  for (const int64_t i : features_) {
    Require(columns[i].has_value(), "there is no column \"", recipe_.columns[i].name, "\"");
  }
  return batch.length;
}

}  // namespace sparsefluid::data
