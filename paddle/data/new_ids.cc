#include "paddle/data/new_ids.h"

#include <algorithm>
#include <utility>

namespace sparsefluid::data {
namespace {

constexpr int64_t kEntries = 1 << 22;

}  // namespace

NewIds::NewIds() : recent_(Tensor::Zeros(CPUPlace(), DType::kInt64, {kEntries})) {}

NewIds::Found NewIds::In(const SampleReader& reader, const Columns& columns,
                         const Samples& samples) {
  int64_t* const recent = recent_.data<int64_t>();
  const auto entry_for = [=](int64_t key) { return recent + (key & (kEntries - 1)); };
  const auto is_new = [=](int64_t key) { return *entry_for(key) != key && key != kMissingKey; };
  Found found;
  const auto add = [&](int64_t column, int64_t key, std::string_view cell) {
    const std::string_view id = IdIn(cell, reader.recipe().key_rule);
    *entry_for(key) = key;
    found.columns.push_back(column);
    found.keys.push_back(key);
    found.text.insert(found.text.end(), id.begin(), id.end());
    found.offsets.push_back(std::ssize(found.text));
  };

  constexpr int64_t kAhead = 64;
  const Span<const int64_t> keys = samples.ids.span<const int64_t>();
  Cells::Buffer buffer;
  for (int64_t row = 0, i = 0; row < samples.ids.dims()[0]; ++row) {
    for (const int64_t column : reader.id_columns()) {
      __builtin_prefetch(entry_for(keys[std::min(i + kAhead, keys.size - 1)]));
      if (const int64_t key = keys[i++]; is_new(key)) {
        add(column, key, columns[column].value().Text(row, buffer));
      }
    }
    for (size_t at = 0; at < samples.bags.size(); ++at) {
      const int64_t column = reader.bag_columns()[at];
      const Bag& bag = samples.bags[at];
      const int64_t* next = bag.keys.data() + bag.offsets[row];
      if (std::none_of(next, bag.keys.data() + bag.offsets[row + 1], is_new)) continue;
      reader.ForEachItem(column, columns[column].value(), row, [&](std::string_view id, float) {
        if (const int64_t key = *next++; is_new(key)) add(column, key, id);
      });
    }
  }
  return found;
}

}  // namespace sparsefluid::data
