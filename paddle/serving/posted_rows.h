// The rows of a request to the server, from their JSON to the JSON of their scores. docs/server.md
// has the rules. Calls throw a Refusal for a bad row, which names the row and the column.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "paddle/base/function_ref.h"
#include "paddle/data/recipe.h"
#include "paddle/serving/json_document.h"

namespace sparsefluid::serving {

class ServedModel;

// The cells that a model reads. They point into the request's document.
struct PostedRows {
  struct Block {
    std::vector<int64_t> columns;  // Positions in the recipe, in ascending order.
    // One row after another. A recommender's feature that a row leaves out is null. No cell is an
    // object or a broken string, or holds one.
    std::vector<const JsonValue*> cells;
    int64_t rows = 0;

    const JsonValue* cell(int64_t row, size_t at) const { return cells[row * columns.size() + at]; }
  };

  Block shared, own;  // The first has one row.
};

// Finds a model's features among the fields of rows. Any number of threads may share one.
class PostedRowReader {
 public:
  // Returns one text for all the spellings of a name, which takes Unicode's tables. A name of
  // printable ASCII without spaces must only go to lower case.
  using Fold = FunctionRef<std::string(std::string_view)>;

  PostedRowReader(Recipe recipe, Fold fold);

  const Recipe& recipe() const { return recipe_; }

  // `rows` is a list. `shared` is an object, or null.
  PostedRows Read(const JsonValue& rows, const JsonValue* shared, Fold fold) const;

 private:
  class Fields;
  struct Feature {
    int64_t column = -1;    // In the recipe, or -1 for a field that the model does not read.
    bool is_exact = false;  // Whether the field is spelt as the recipe has it.
  };
  struct NameHash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  using ColumnsByName = std::unordered_map<std::string, int64_t, NameHash, std::equal_to<>>;

  Feature FeatureNamed(std::string_view name, Fold fold) const;
  PostedRows::Block ReadShared(const JsonValue* shared, Fields& fields) const;

  Recipe recipe_;
  ColumnsByName by_name_, by_folded_name_;
};

struct PostedScores {
  std::string json;  // A list of scores, or with several labels a list of lists.
  int64_t ids, unknown_ids;
};

// The model's recipe must read as the reader's does.
PostedScores ScoreAsJson(const ServedModel& model, const PostedRows& rows);

}  // namespace sparsefluid::serving
