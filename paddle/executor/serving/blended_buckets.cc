#include "paddle/executor/serving/blended_buckets.h"

#include "paddle/kernels/backend.h"

namespace sparsefluid::serving {

BlendedBuckets::BlendedBuckets(const data::SampleReader& reader,
                               const compact::VersionTable& table) {
  if (reader.recipe().knots == 0) return;
  const int64_t width = table.format().width;
  std::vector<float> both(2 * width);
  for (const NumberFeature& feature : reader.buckets()) {
    for (size_t bucket = 0;
         const data::Blend blend : data::BlendsOf(feature, reader.recipe().knots)) {
      const int64_t keys[] = {blend.key, blend.next_key};
      const std::byte* found[2];
      table.FindRows({keys, 2}, found);
      kernels::BackendFor(CPUPlace())
          .scoring->Decode(table.format().type, found, width, {both.data(), 2, width});
      std::vector<float>& row = rows_[feature.KeyOfBucket(bucket++)];
      for (int64_t j = 0; j < width; ++j) {
        row.push_back(both[j] + (both[width + j] - both[j]) * blend.share);
      }
    }
  }
}

void BlendedBuckets::FindRows(Span<const int64_t> keys, const std::byte** rows) const {
  for (const int64_t key : keys) *rows++ = reinterpret_cast<const std::byte*>(rows_.at(key).data());
}

}  // namespace sparsefluid::serving
