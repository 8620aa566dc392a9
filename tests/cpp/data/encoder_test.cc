#include "paddle/data/encoder.h"

#include <gmock/gmock.h>

namespace sparsefluid {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr std::string_view kRecipe = R"({"version": 2, "key_rule": 2, "columns": [
  {"name": "y", "namespace": "y", "role": "label"},
  {"name": "User", "namespace": "user", "role": "id"},
  {"name": "price", "namespace": "price", "role": "number", "edges": [2, 5]},
  {"name": "tags", "namespace": "tags", "role": "bag", "separator": " ", "has_values": true}]})";

int64_t Key(std::string_view name_space, std::string_view id) { return KeyHasher(name_space)(id); }

TEST(Encoder, TurnsRowsOfTextIntoFeeds) {
  const Encoder encoder(Recipe::Parse(kRecipe));
  EXPECT_THAT(encoder.features(), ElementsAre("User", "price", "tags"));
  const std::vector<std::string_view> cells = {"7.0", "2,5", "a:0.5 b:0", "2024-03-01 00:00:00",
                                               "NA",  ""};
  const Encoder::Feeds feeds = encoder.Encode(cells);
  ASSERT_EQ(feeds.size(), 3);
  EXPECT_THAT(
      feeds[0].second.ToVector<int64_t>(),
      ElementsAre(Key("price", "1"), Key("user", "7"), kMissingKey, Key("user", "2024-03-01")));
  EXPECT_THAT(feeds[1].second.ToVector<int64_t>(), ElementsAre(Key("tags", "a")));
  EXPECT_THAT(feeds[1].second.lod().offsets()[0], ElementsAre(0, 1, 1));
  EXPECT_EQ(feeds[2].first, "bag.0.values");
  EXPECT_THAT(feeds[2].second.ToVector<float>(), ElementsAre(0.5));
  EXPECT_EQ(encoder.Encode({})[0].second.numel(), 0);
}

TEST(Encoder, NamesWhatItCannotRead) {
  const Encoder encoder(Recipe::Parse(kRecipe));
  const auto refuses = [&](const std::vector<std::string_view>& cells, const char* message) {
    EXPECT_THAT([&] { encoder.Encode(cells); }, ThrowsMessage<Error>(HasSubstr(message)));
  };
  refuses({"u", "dear", ""}, "\"price\" in row 0 is not a plain number");
  refuses({"u", "1,250", ""}, "decimals or thousands");
  refuses({"u", "1", "a"}, "not every item is an id and a finite value");
  refuses({"u", "1"}, "each row needs 3 cells");
  EXPECT_THAT([] { Recipe::Parse("{}"); }, ThrowsMessage<Error>(HasSubstr("damaged")));
  EXPECT_THAT([] { Recipe::Parse(R"({"version": 4})"); }, ThrowsMessage<Error>(HasSubstr("newer")));
}

TEST(Encoder, ReadsASliceOfAnArrowBatchAsItsText) {
  const int64_t users[] = {1, 260, 0};
  const uint8_t is_present = 0b011;
  const double prices[] = {0, 5, 1};
  const void* user_buffers[] = {&is_present, users};
  const void* price_buffers[] = {nullptr, prices};
  const auto schema_of = [](const char* format, const char* name) {
    return ArrowSchema{format, name, nullptr, 0, 0, nullptr, nullptr, [](ArrowSchema*) {}, nullptr};
  };
  const auto array_of = [](int64_t nulls, int64_t count, const void** buffers) {
    return ArrowArray{3,      nulls, 0, count, 0, buffers, nullptr, nullptr, [](ArrowArray*) {},
                      nullptr};
  };
  ArrowSchema fields[] = {schema_of("n", "tags"), schema_of("g", "price"), schema_of("l", "User")};
  ArrowArray columns[] = {array_of(3, 0, nullptr), array_of(0, 2, price_buffers),
                          array_of(1, 2, user_buffers)};
  ArrowSchema* field_list[] = {&fields[0], &fields[1], &fields[2]};
  ArrowArray* column_list[] = {&columns[0], &columns[1], &columns[2]};
  ArrowSchema schema = schema_of("+s", "");
  ArrowArray batch = array_of(0, 0, nullptr);
  schema.n_children = batch.n_children = 3;
  schema.children = field_list;
  batch.children = column_list;
  batch.offset = 1;
  batch.length = 2;

  const Encoder encoder(Recipe::Parse(kRecipe));
  const std::vector<std::string_view> cells = {"260", "5", "", "", "1", ""};
  EXPECT_EQ(encoder.Encode(schema, batch)[0].second.ToVector<int64_t>(),
            encoder.Encode(cells)[0].second.ToVector<int64_t>());
  schema.n_children = batch.n_children = 2;
  EXPECT_THAT([&] { encoder.Encode(schema, batch); },
              ThrowsMessage<Error>(HasSubstr("no column \"User\"")));
}

}  // namespace
}  // namespace sparsefluid
