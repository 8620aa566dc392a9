#include "paddle/data/encoder.h"

#include <numeric>

#include "paddle/data/features_by_name.h"

namespace sparsefluid {
namespace {

Encoder::Feeds FeedsOf(const data::SampleReader& reader, const data::Columns& columns,
                       int64_t rows) {
  const data::Samples samples = reader.Read(columns, rows);
  samples.remarks.RequireNoFault(reader.recipe());
  std::vector<uint16_t> buckets(samples.numbers.numel());
  reader.Bucket(samples.numbers.span<const double>(), buckets.data());
  std::vector<int64_t> all(rows);
  std::iota(all.begin(), all.end(), 0);
  Encoder::Feeds feeds;
  for (const auto& [name, values] :
       reader.KeyFeeds({samples.ids.data<int64_t>(), rows, samples.ids.dims()[1]},
                       {buckets.data(), rows, samples.numbers.dims()[1]}, SpanOf(all))) {
    feeds.emplace_back(name, values);
  }
  for (size_t i = 0; i < samples.bags.size(); ++i) {
    const data::Bag& bag = samples.bags[i];
    const Dims dims{std::ssize(bag.keys), 1};
    const LoD lod({bag.offsets});
    feeds.emplace_back(Str("bag.", i), LoDTensor(Tensor::FromVector(bag.keys, dims), lod));
    if (reader.recipe().columns[reader.bag_columns()[i]].has_values) {
      feeds.emplace_back(Str("bag.", i, ".values"),
                         LoDTensor(Tensor::FromVector(bag.values, dims), lod));
    }
  }
  return feeds;
}

}  // namespace

struct Encoder::Parts {
  explicit Parts(Recipe recipe) : reader(std::move(recipe)), features(reader.recipe()) {}

  data::SampleReader reader;
  data::FeaturesByName features;
};

Encoder::Encoder(Recipe recipe) : parts_(std::make_shared<Parts>(std::move(recipe))) {}

const std::vector<std::string>& Encoder::features() const { return parts_->features.names(); }

Encoder::Feeds Encoder::Encode(std::span<const std::string_view> cells) const {
  data::Columns columns(parts_->reader.recipe().columns.size());
  return FeedsOf(parts_->reader, columns, parts_->features.SetFrom(cells, columns));
}

Encoder::Feeds Encoder::Encode(const ArrowSchema& schema, const ArrowArray& batch) const {
  data::Columns columns(parts_->reader.recipe().columns.size());
  return FeedsOf(parts_->reader, columns, parts_->features.SetFrom(schema, batch, columns));
}

}  // namespace sparsefluid
