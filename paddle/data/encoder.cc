#include "paddle/data/encoder.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "paddle/data/samples.h"

namespace sparsefluid {
namespace {

using data::Remark;

bool IsFeature(const Recipe::Column& column) {
  using enum Recipe::Role;
  return column.role == kId || column.role == kNumber || column.role == kBag;
}

void RequireNoFault(const Recipe& recipe, const std::vector<data::Samples::Noticed>& remarks) {
  std::vector<bool> has_decimal_comma(recipe.columns.size());
  for (const auto& [column, remark, row] : remarks) {
    if (remark == Remark::kDecimalComma) has_decimal_comma[column] = true;
  }
  for (const auto& noticed : remarks) {
    const Recipe::Column& column = recipe.columns[noticed.column];
    const auto refuse = [&](Remark fault, const char* why) {
      Require(noticed.remark != fault, "the cell of \"", column.name, "\" in row ", noticed.row,
              " ", why);
    };
    refuse(Remark::kUnreadable, "is not a finite number");
    refuse(Remark::kHuge, "is too large a number");
    refuse(Remark::kLongList, "has more numbers than any that the model was trained on");
    refuse(Remark::kBadValue, "has an item that is not id:value");
    refuse(column.decimal_comma || has_decimal_comma[noticed.column] ? Remark::kPointDoubt
                                                                     : Remark::kCommaDoubt,
           "could have decimals or thousands");
  }
}

Encoder::Feeds FeedsOf(const data::SampleReader& reader, const data::Columns& columns,
                       int64_t rows) {
  const data::Samples samples = reader.Read(columns, rows);
  RequireNoFault(reader.recipe(), samples.remarks);
  std::vector<uint16_t> buckets(samples.numbers.numel());
  reader.Bucket(samples.numbers.span<const double>(), buckets.data());
  std::vector<int64_t> all(rows);
  std::iota(all.begin(), all.end(), 0);
  const Tensor keys = reader.Keys({samples.ids.data<int64_t>(), rows, samples.ids.dims()[1]},
                                  {buckets.data(), rows, samples.numbers.dims()[1]}, SpanOf(all));
  Encoder::Feeds feeds;
  if (keys.dims()[1] > 0) feeds.emplace_back("keys", keys);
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

Encoder::Encoder(Recipe recipe) : reader_(std::make_shared<data::SampleReader>(std::move(recipe))) {
  for (const Recipe::Column& column : reader_->recipe().columns) {
    if (IsFeature(column)) features_.push_back(column.name);
  }
  Require(!features_.empty(), "the recipe has no feature");
}

Encoder::Feeds Encoder::Encode(std::span<const std::string_view> cells) const {
  const int64_t width = std::ssize(features_);
  Require(std::ssize(cells) % width == 0, "each row needs ", width, " cells, but there are ",
          cells.size());
  data::Columns columns;
  for (int64_t at = 0; const Recipe::Column& column : reader_->recipe().columns) {
    columns.emplace_back();
    if (IsFeature(column)) columns.back().emplace(cells.empty() ? nullptr : &cells[at++], width);
  }
  return FeedsOf(*reader_, columns, std::ssize(cells) / width);
}

Encoder::Feeds Encoder::Encode(const ArrowSchema& schema, const ArrowArray& batch) const {
  Require(schema.release != nullptr && batch.release != nullptr &&
              std::string_view(schema.format) == "+s" && schema.n_children == batch.n_children,
          "expected an Arrow record batch, which is an array of structs");
  std::map<std::string_view, int64_t> by_name;
  for (int64_t at = 0; at < schema.n_children; ++at) {
    if (const char* const name = schema.children[at]->name) by_name.emplace(name, at);
  }
  const Recipe& recipe = reader_->recipe();
  std::vector<int64_t> positions;
  for (const Recipe::Column& column : recipe.columns) {
    auto found = by_name.find(column.name_space);
    if (found == by_name.end()) found = by_name.find(column.name);
    Require(!IsFeature(column) || found != by_name.end(), "there is no column \"", column.name,
            "\"");
    positions.push_back(IsFeature(column) ? found->second : -1);
  }
  return FeedsOf(*reader_, data::ColumnsIn(recipe, schema, batch, positions), batch.length);
}

}  // namespace sparsefluid
