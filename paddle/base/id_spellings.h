// Rewrites the numbers, times, durations and UUIDs that tools spell in different ways, as key rule
// 3 requires. Stored models depend on the result: docs/ids.md defines it.
#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace sparsefluid {

using SpellingBuffer = std::array<char, 128>;

struct StandardSpelling {
  std::string_view text;    // It points into the id or into the buffer.
  bool is_rounded = false;  // Whether the id is a whole number that has lost digits in a float.
};

// Returns the one spelling of the id's value, or the id itself if it is none of those kinds. The id
// must be trimmed and not empty. With `keeps_last_zeros`, 1.10 stays apart from 1.1.
StandardSpelling InStandardSpelling(std::string_view id, bool keeps_last_zeros,
                                    SpellingBuffer& buffer);

// Parses a duration as pandas or ISO 8601 writes it, such as "0 days 00:01:30" or "PT90S".
std::optional<double> SecondsInDuration(std::string_view text);

}  // namespace sparsefluid
