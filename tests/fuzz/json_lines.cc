#include "paddle/data/json_lines.h"

#include <algorithm>

#include "tests/fuzz/fuzz.h"

// Columns are read for the names that a first pass finds, and must be whole Arrow arrays.
void sparsefluid::Fuzz(const std::string& bytes) {
  const data::JsonRows rows =
      data::ParseJsonLines(bytes, data::ParseJsonLines(bytes, {}).other_names);
  if (!rows.error.empty()) return;
  for (const data::JsonColumn& column : rows.columns) {
    const bool is_whole = column.row_offsets.size() == rows.columns[0].row_offsets.size() &&
                          column.row_offsets.back() + 1 == std::ssize(column.text_offsets) &&
                          column.text_offsets.back() == std::ssize(column.text);
    const auto has_several = [](int64_t begin, int64_t end) { return end - begin > 1; };
    const bool is_flat =
        std::ranges::adjacent_find(column.row_offsets, has_several) == column.row_offsets.end();
    if (!is_whole || !(is_flat || column.has_arrays)) std::abort();
  }
}
