// A table's rows once their cells have been read: keys for ids, and numbers for the rest.
#pragma once

#include <optional>
#include <vector>

#include "paddle/data/cells.h"
#include "paddle/data/derived_keys.h"
#include "paddle/data/remarks.h"
#include "paddle/tensor/tensor.h"

namespace sparsefluid::data {

struct Bag {
  std::vector<int64_t> keys, offsets = {0};
  std::vector<float> values;  // For each key, if the bag has them.
};

// Features are in the order of their namespaces.
struct Samples {
  Tensor ids;      // int64 [rows, columns of ids].
  Tensor numbers;  // float64 [rows, numbers], with NaN for a missing one.
  std::vector<Bag> bags;
  // float64 [rows], or undefined if they were not read. Several labels are [rows, labels].
  Tensor labels, weights;
  Remarks remarks;
};

// The feeds "keys", "next_keys" and "blend", each [rows, SampleReader::key_count()]. Only a recipe
// with knots has the last two.
struct KeyFeedMemory {
  int64_t *keys, *next_keys;
  float* blend;
};

// A hash of all that each row holds, by which to tell whether two runs have the same rows.
std::vector<uint64_t> RowDigests(const Samples& samples);

// How many keys a column of ids or numbers gives a row.
int64_t WidthOf(const Recipe::Column& column);

// One for each of a recipe's columns. Only the features must be there.
using Columns = std::vector<std::optional<Cells>>;

// `positions` gives each column's place among the children of a struct array, or -1.
Columns ColumnsIn(const Recipe& recipe, const ArrowSchema& schema, const ArrowArray& array,
                  const std::vector<int64_t>& positions);

// Sets one column from a child of a struct array.
void SetColumn(const Recipe::Column& column, const ArrowSchema& schema, const ArrowArray& array,
               int64_t child, std::optional<Cells>& cells);

// Any number of threads may share one.
class SampleReader {
 public:
  explicit SampleReader(Recipe recipe);

  const Recipe& recipe() const { return recipe_; }
  // Positions in the recipe, in the order of the namespaces.
  const std::vector<int64_t>& id_columns() const { return ids_; }
  const std::vector<int64_t>& number_columns() const { return numbers_; }
  const std::vector<int64_t>& bag_columns() const { return bags_; }
  // Positions in the recipe, in the order of a row's scores.
  const std::vector<int64_t>& label_columns() const { return labels_; }
  const IdFeature& feature(int64_t column) const { return features_[column]; }
  // A row has a key for each id and each number, and then one for each cross.
  int64_t single_count() const { return std::ssize(key_sources_); }
  int64_t key_count() const { return single_count() + std::ssize(crosses_); }
  // For each cross, the places of its parts among those keys.
  const std::vector<std::vector<int64_t>>& crosses() const { return crosses_; }
  // For each of a row's numbers.
  const std::vector<NumberFeature>& buckets() const { return buckets_; }

  Samples Read(const Columns& columns, int64_t rows) const;

  // One feature at a time, into the caller's memory.

  // Throws if it is absent, or has lists that it may not.
  const Cells& CellsOf(int64_t column, const Columns& columns) const;
  // Where a column of ids or numbers starts among a row's keys.
  int64_t first_key(int64_t column) const { return first_keys_[column]; }
  // Reads a column of ids or numbers, from the row `first` on, into its place in `ids` or in
  // `numbers`. Both have the layout of Samples, and the number of rows to read.
  void ReadSingle(int64_t column, const Cells& cells, int64_t first, Matrix<int64_t> ids,
                  Matrix<double> numbers, Remarks& remarks) const;
  // Gives every row the first row's value of such a column.
  void RepeatSingle(int64_t column, Matrix<int64_t> ids, Matrix<double> numbers) const;
  // Adds one row to the bag.
  void ReadBag(int64_t column, const Cells& cells, int64_t row, Bag& bag, Remarks& remarks) const;

  // Calls use(id, value) for each item in one cell of a bag. A value is NaN if it is bad, and an id
  // may be a word for a missing one. Returns any fault of the cell as a whole.
  IdFault ForEachItem(int64_t column, const Cells& cells, int64_t row,
                      FunctionRef<void(std::string_view, float)> use) const;

  // Each number's bucket, for [rows, numbers].
  void Bucket(Span<const double> numbers, uint16_t* buckets) const;
  // Writes the keys of those of the rows.
  void WriteKeys(Matrix<const int64_t> ids, Matrix<const uint16_t> buckets,
                 Span<const int64_t> rows, KeyFeedMemory out) const;
  // The same as new tensors, by their feeds' names.
  std::vector<std::pair<std::string, Tensor>> KeyFeeds(Matrix<const int64_t> ids,
                                                       Matrix<const uint16_t> buckets,
                                                       Span<const int64_t> rows) const;

 private:
  std::vector<int64_t> FieldsOf(const std::vector<std::string>& cross) const;
  void ReadIds(int64_t column, const Cells& cells, Matrix<int64_t> out, int64_t first,
               Remarks& remarks) const;
  void ReadNumbers(int64_t column, const Cells& cells, Matrix<double> out, int64_t first,
                   Remarks& remarks) const;

  Recipe recipe_;
  std::vector<IdFeature> features_;
  std::vector<int64_t> ids_, numbers_, bags_, labels_;
  // For each key of a row, its column in `ids`, or the complement of its column in `numbers`.
  std::vector<int64_t> key_sources_;
  std::vector<int64_t> first_keys_;
  std::vector<NumberFeature> buckets_;
  std::vector<std::vector<Blend>> blends_;
  std::vector<std::vector<int64_t>> crosses_;
};

}  // namespace sparsefluid::data
