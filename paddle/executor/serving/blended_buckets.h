// The float32 row of each bucket of a model with knots, blended once for all requests.
#pragma once

#include <unordered_map>
#include <vector>

#include "paddle/data/samples.h"
#include "paddle/io/compact/version.h"

namespace sparsefluid::serving {

// It never changes, so any number of threads may share one.
class BlendedBuckets {
 public:
  // It is empty if the recipe has no knots. Throws if a block of the table is damaged.
  BlendedBuckets(const data::SampleReader& reader, const compact::VersionTable& table);

  // As a table's, for the keys of buckets.
  void FindRows(Span<const int64_t> keys, const std::byte** rows) const;

 private:
  std::unordered_map<int64_t, std::vector<float>> rows_;
};

}  // namespace sparsefluid::serving
