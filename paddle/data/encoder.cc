#include "paddle/data/encoder.h"

#include "paddle/data/features_by_name.h"
#include "paddle/data/feed_buffer.h"

namespace sparsefluid {
namespace {

template <class... Given>
Encoder::Feeds FeedsOf(const data::SampleReader& reader, const data::FeaturesByName& features,
                       const Given&... given) {
  const size_t width = reader.recipe().columns.size();
  data::RequestCells cells{data::Columns(width), std::vector<char>(width)};
  cells.remarks.Reset(width);
  const int64_t rows = features.SetFrom(given..., cells.columns);
  data::FeedBuffer buffer;
  const LoDTensor* values = buffer.Fill(reader, cells, 0, rows).data;
  cells.remarks.RequireNoFault(reader.recipe());
  Encoder::Feeds feeds;
  for (const data::FeedName& feed : data::FeedNamesOf(reader)) {
    feeds.emplace_back(feed.name,
                       LoDTensor(values->CopyTo(CPUPlace()), LoD(values->lod().offsets())));
    ++values;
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
  return FeedsOf(parts_->reader, parts_->features, cells);
}

Encoder::Feeds Encoder::Encode(const ArrowSchema& schema, const ArrowArray& batch) const {
  return FeedsOf(parts_->reader, parts_->features, schema, batch);
}

}  // namespace sparsefluid
