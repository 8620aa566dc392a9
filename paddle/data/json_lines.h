// Reads JSON lines as columns of text. A number keeps its digits, so no id passes through a float.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sparsefluid::data {

// A value within objects is named by its path, as in "user.id". Each cell is a list of texts,
// with at most one unless there is an array on its path. A null is an empty text.
struct JsonColumn {
  bool has_arrays = false;
  std::vector<int64_t> row_offsets = {0}, text_offsets = {0};
  std::vector<uint8_t> text;
};

struct JsonRows {
  std::vector<JsonColumn> columns;
  std::vector<std::string> other_names;  // In order of appearance, up to 10,001.
  std::string error;                     // If it is set, nothing but `error_line` is of use.
  int64_t error_line = 0;                // From 0.
};

// It has a column for each of the `names`, and skips blank lines.
JsonRows ParseJsonLines(std::string_view text, const std::vector<std::string>& names);

}  // namespace sparsefluid::data
