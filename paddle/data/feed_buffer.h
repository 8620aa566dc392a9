// The feeds of a trained model's program for some rows, in memory that is used again and again.
#pragma once

#include <string>
#include <vector>

#include "paddle/data/samples.h"
#include "paddle/tensor/lod_tensor.h"

namespace sparsefluid::data {

struct FeedName {
  std::string name;
  int64_t bag_column;  // In the recipe, or -1 for a feed of ids and numbers.
};

// In the order of a FeedBuffer's.
std::vector<FeedName> FeedNamesOf(const SampleReader& reader);

// One request's cells.
struct RequestCells {
  Columns columns;
  std::vector<char> is_shared;  // For each column, whether it has one cell, which all rows share.
  Remarks remarks;
};

// For one thread at a time. It allocates nothing once it has held as many rows and ids.
class FeedBuffer {
 public:
  // Returns the feeds of `rows` rows from `first` on, which are valid until the next call. A shared
  // bag's have one row. Shared cells are read only when `first` is 0, so a later call must be for
  // the same cells, and for no more rows. A cell that cannot be read is only remarked on.
  Span<const LoDTensor> Fill(const SampleReader& reader, RequestCells& cells, int64_t first,
                             int64_t rows);

 private:
  struct BagFeed {
    Bag bag;
    LoD::Levels offsets = {{}};
  };

  void AddKeys(const SampleReader& reader, RequestCells& cells, int64_t first, int64_t rows);
  void AddBag(const SampleReader& reader, RequestCells& cells, size_t number, int64_t first,
              int64_t rows);

  std::vector<int64_t> ids_, row_numbers_, keys_, next_keys_;
  std::vector<double> numbers_;
  std::vector<uint16_t> buckets_;
  std::vector<float> blend_;
  std::vector<BagFeed> bags_;
  std::vector<LoDTensor> feeds_;
};

}  // namespace sparsefluid::data
