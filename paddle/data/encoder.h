// Turns raw cells into the feeds of a model from `sparsefluid train`, with the trainer's own code.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "paddle/data/arrow.h"
#include "paddle/data/recipe.h"
#include "paddle/tensor/lod_tensor.h"

namespace sparsefluid {

// Any number of threads may share one. Calls throw for a cell that cannot be read, and name it.
class Encoder {
 public:
  using Feeds = std::vector<std::pair<std::string, LoDTensor>>;  // On the host.

  explicit Encoder(Recipe recipe);

  // The names of the columns that the model reads, in the recipe's order.
  const std::vector<std::string>& features() const;

  // The text of one row after another, each with a cell for each of `features()`.
  Feeds Encode(std::span<const std::string_view> cells) const;
  // A record batch, whose columns are found by their names or namespaces. They may hold booleans,
  // integers, floats or text, or dictionaries or lists of those. It releases neither argument.
  Feeds Encode(const ArrowSchema& schema, const ArrowArray& batch) const;

 private:
  struct Parts;

  std::shared_ptr<const Parts> parts_;
};

}  // namespace sparsefluid
