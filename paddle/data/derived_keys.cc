#include "paddle/data/derived_keys.h"

#include <algorithm>

#include "paddle/base/error.h"

namespace sparsefluid::data {

std::vector<Blend> BlendsOf(const NumberFeature& feature, int64_t knots) {
  Require(knots == 0 || knots >= 2, "the recipe is damaged: it has ", knots, " knots");
  const auto buckets = static_cast<int64_t>(feature.bucket_count()) - 1;
  const int64_t steps = std::max<int64_t>(buckets - 1, 1);
  const int64_t spans = knots == 0 ? steps : std::min(knots - 1, steps);
  std::vector<Blend> blends;
  blends.reserve(buckets + 1);
  for (int64_t bucket = 0; bucket < buckets; ++bucket) {
    const int64_t knot = bucket * spans / steps, beyond = bucket * spans % steps;
    blends.push_back({feature.KeyOfBucket(knot),
                      beyond > 0 ? feature.KeyOfBucket(knot + 1) : kMissingKey,
                      static_cast<float>(beyond) / static_cast<float>(steps)});
  }
  blends.push_back({kMissingKey, kMissingKey, 0});
  return blends;
}

}  // namespace sparsefluid::data
