// Finds the text behind keys as they first occur, so that vectors can be exported beside their ids,
// and counts their occurrences.
#pragma once

#include <string>
#include <vector>

#include "paddle/data/samples.h"

namespace sparsefluid::data {

// It remembers a fixed number of keys, so one may be found again. Not synchronized.
class NewIds {
 public:
  // Of keys that it has forgotten. A key's count is the sum of all that are given for it.
  struct Counts {
    std::vector<int64_t> keys;
    std::vector<int32_t> counts;
  };
  // In the order of the rows. Id i is `text` from `offsets[i]` to `offsets[i + 1]`.
  struct Found {
    std::vector<int64_t> columns, keys, offsets = {0};
    std::vector<uint8_t> text;
    Counts forgotten;
  };

  NewIds();
  // `samples` is what `reader` read from `columns`.
  Found In(const SampleReader& reader, const Columns& columns, const Samples& samples);
  Counts ForgetAll();

 private:
  Tensor recent_;  // By the low bits of a key, which an entry replaces by its count.
};

}  // namespace sparsefluid::data
