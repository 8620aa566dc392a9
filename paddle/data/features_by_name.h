// Finds a model's features among the cells that a C++ caller gives. It allocates nothing, but for
// Arrow's lists and dictionaries.
#pragma once

#include <map>
#include <span>

#include "paddle/data/samples.h"

namespace sparsefluid::data {

// The recipe must outlive it. Any number of threads may share one.
class FeaturesByName {
 public:
  explicit FeaturesByName(const Recipe& recipe);

  // In the recipe's order.
  const std::vector<std::string>& names() const { return names_; }
  // The feature's position in the recipe, or -1. It takes a name or a namespace.
  int64_t Find(std::string_view name) const;

  // These two set the features that `columns` does not have yet, and return the number of rows.
  int64_t SetFrom(std::span<const std::string_view> cells, Columns& columns) const;
  int64_t SetFrom(const ArrowSchema& schema, const ArrowArray& batch, Columns& columns) const;

 private:
  const Recipe& recipe_;
  std::vector<std::string> names_;
  std::vector<int64_t> features_;
  std::map<std::string_view, int64_t> by_name_;
};

}  // namespace sparsefluid::data
