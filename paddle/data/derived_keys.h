// Features that are made from the keys of others. Stored models depend on them: docs/formats.md
// defines both.
#pragma once

#include <vector>

#include "paddle/base/features.h"
#include "paddle/base/random.h"

namespace sparsefluid::data {

// `fields` are places among a row's keys, and key_of(field) is the key there.
template <class KeyOf>
int64_t CrossKey(const std::vector<int64_t>& fields, const KeyOf& key_of) {
  uint64_t hash = 0;
  for (const int64_t field : fields) {
    const int64_t key = key_of(field);
    if (key == kMissingKey) return kMissingKey;
    hash = Mix(hash + static_cast<uint64_t>(key));
  }
  return hash == kMissingKey ? 1 : static_cast<int64_t>(hash);
}

// A bucket's row: that of `key`, moved by `share` of the way to that of `next_key`.
struct Blend {
  int64_t key, next_key;
  float share;
};

// One for each bucket, that of missing numbers included. With no knots, each has its own row.
std::vector<Blend> BlendsOf(const NumberFeature& feature, int64_t knots);

}  // namespace sparsefluid::data
