#include "paddle/data/feed_buffer.h"

namespace sparsefluid::data {
namespace {

// The vector never shrinks, so it is not filled again.
template <class T>
Matrix<T> MatrixIn(std::vector<T>& items, int64_t rows, int64_t width) {
  if (std::ssize(items) <= rows * width) items.resize(rows * width + 1);
  return {items.data(), rows, width};
}

template <class T>
Tensor ViewOf(const T* items, int64_t rows, int64_t width) {
  static const Tensor& none = *new Tensor(CPUPlace(), DTypeOf<T>(), {0});
  if (rows == 0) return none.Reshaped({0, width});
  return Tensor::Borrow(nullptr, items, CPUPlace(), DTypeOf<T>(), {rows, width});
}

}  // namespace

std::vector<FeedName> FeedNamesOf(const SampleReader& reader) {
  std::vector<FeedName> names;
  if (reader.key_count() > 0) {
    names.push_back({"keys", -1});
    if (reader.recipe().knots > 0) names.insert(names.end(), {{"next_keys", -1}, {"blend", -1}});
  }
  for (size_t i = 0; const int64_t column : reader.bag_columns()) {
    names.push_back({Str("bag.", i), column});
    if (reader.recipe().columns[column].has_values)
      names.push_back({Str("bag.", i, ".values"), column});
    ++i;
  }
  return names;
}

Span<const LoDTensor> FeedBuffer::Fill(const SampleReader& reader, RequestCells& cells,
                                       int64_t first, int64_t rows) {
  feeds_.clear();
  if (reader.key_count() > 0) AddKeys(reader, cells, first, rows);
  bags_.resize(std::max(bags_.size(), reader.bag_columns().size()));
  for (size_t i = 0; i < reader.bag_columns().size(); ++i) AddBag(reader, cells, i, first, rows);
  return SpanOf(feeds_);
}

void FeedBuffer::AddKeys(const SampleReader& reader, RequestCells& cells, int64_t first,
                         int64_t rows) {
  const Matrix<int64_t> ids = MatrixIn(ids_, rows, std::ssize(reader.id_columns()));
  const Matrix<double> numbers = MatrixIn(numbers_, rows, std::ssize(reader.buckets()));
  for (const std::vector<int64_t>* singles : {&reader.id_columns(), &reader.number_columns()}) {
    for (const int64_t column : *singles) {
      const Cells& own = reader.CellsOf(column, cells.columns);
      if (cells.is_shared[column] == 0) {
        reader.ReadSingle(column, own, first, ids, numbers, cells.remarks);
      } else if (first == 0 && rows > 0) {
        reader.ReadSingle(column, own, 0, {ids.data, 1, ids.width},
                          {numbers.data, 1, numbers.width}, cells.remarks);
        reader.RepeatSingle(column, ids, numbers);
      }
    }
  }
  const Matrix<uint16_t> buckets = MatrixIn(buckets_, rows, numbers.width);
  reader.Bucket(numbers.flat(), buckets.data);

  while (std::ssize(row_numbers_) < rows) row_numbers_.push_back(std::ssize(row_numbers_));
  const int64_t count = reader.key_count(), blended_rows = reader.recipe().knots > 0 ? rows : 0;
  const KeyFeedMemory out{MatrixIn(keys_, rows, count).data,
                          MatrixIn(next_keys_, blended_rows, count).data,
                          MatrixIn(blend_, blended_rows, count).data};
  reader.WriteKeys(ids, buckets, {row_numbers_.data(), rows}, out);
  feeds_.emplace_back(ViewOf(out.keys, rows, count));
  if (reader.recipe().knots == 0) return;
  feeds_.emplace_back(ViewOf(out.next_keys, rows, count));
  feeds_.emplace_back(ViewOf(out.blend, rows, count));
}

void FeedBuffer::AddBag(const SampleReader& reader, RequestCells& cells, size_t number,
                        int64_t first, int64_t rows) {
  const int64_t column = reader.bag_columns()[number];
  const bool is_shared = cells.is_shared[column] != 0;
  auto& [bag, offsets] = bags_[number];
  if (!is_shared || first == 0) {
    bag.keys.clear();
    bag.values.clear();
    bag.offsets.assign(1, 0);
    const Cells& own = reader.CellsOf(column, cells.columns);
    for (int64_t row = first; row < first + (is_shared ? 1 : rows); ++row) {
      reader.ReadBag(column, own, row, bag, cells.remarks);
    }
    offsets[0] = bag.offsets;
  }
  const LoD lod = LoD::Borrow(offsets);
  feeds_.emplace_back(ViewOf(bag.keys.data(), std::ssize(bag.keys), 1), lod);
  if (!reader.recipe().columns[column].has_values) return;
  feeds_.emplace_back(ViewOf(bag.values.data(), std::ssize(bag.values), 1), lod);
}

}  // namespace sparsefluid::data
