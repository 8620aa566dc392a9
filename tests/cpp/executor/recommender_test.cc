#include "paddle/executor/recommender.h"

#include <gmock/gmock.h>

#include <thread>

#include "paddle/executor/compact_model.h"
#include "paddle/io/compact/follower.h"
#include "paddle/serving/catalog.h"

namespace sparsefluid {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::filesystem::path StoredModel(const char* name) {
  return std::filesystem::path(SPARSEFLUID_TEST_FORMATS) / name;
}

auto IsItem(const char* id, float score) { return FieldsAre(id, FloatNear(score, 1e-5)); }

// The expected items and scores are those that Python gives.
TEST(RecommenderTest, RecommendsWhatAUserLacks) {
  const Recommender model(StoredModel("3/packed_recommender"));
  const Recommender::Found found = model.Recommend("u0", 3);
  EXPECT_THAT(found.items, ElementsAre(IsItem("i0", 2.141586), IsItem("i6", -0.542323),
                                       IsItem("i8", -3.544233)));
  EXPECT_TRUE(found.is_known);
  EXPECT_EQ(found.version, 1);
  EXPECT_EQ(model.Recommend("u0", 10'000).items.size(), 6);
}

TEST(RecommenderTest, GivesAnUnknownUserThePopularItems) {
  const Recommender model(StoredModel("3/packed_recommender"));
  for (const char* user : {"new", ""}) {
    const Recommender::Found found = model.Recommend(user, 1);
    EXPECT_THAT(found.items, ElementsAre(IsItem("i4", 1.559581)));
    EXPECT_FALSE(found.is_known);
  }
}

TEST(RecommenderTest, FindsSimilarItems) {
  const Recommender model(StoredModel("3/packed_recommender"));
  EXPECT_THAT(model.Similar("i1", 2).items,
              ElementsAre(IsItem("rare", 0.685332), IsItem("i3", 0.306486)));
  EXPECT_TRUE(model.Similar("new").items.empty());
}

TEST(RecommenderTest, ThreadsShareOne) {
  const Recommender model(StoredModel("3/packed_recommender"), {.watch = true});
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 60; ++i) {
        const Recommender::Found found = model.Recommend("u0", 1 + i % 6);
        ASSERT_EQ(found.items.size(), 1 + i % 6);
        EXPECT_THAT(found.items[0], IsItem("i0", 2.141586));
      }
    });
  }
}

TEST(RecommenderTest, NamesWhatIsWrong) {
  for (const auto& [name, message] :
       {std::pair("3/compact", "needs a Scorer"), std::pair("2/recommender", "sparsefluid compact"),
        std::pair("3/absent", "holds no model")}) {
    const std::filesystem::path folder = StoredModel(name);
    EXPECT_THAT([&] { Recommender{folder}; }, ThrowsMessage<Error>(HasSubstr(message)));
  }
  const Recommender model(StoredModel("3/packed_recommender"));
  EXPECT_THAT([&] { model.Recommend("u0", 0); }, ThrowsMessage<Error>(HasSubstr("k must be")));
  EXPECT_THAT([&] { model.Recommend("1.2345678901234567e+18"); },
              ThrowsMessage<Error>(HasSubstr("too large to hold an id")));
}

TEST(RecommenderTest, RefusesACatalogThatIsCutShortOrNewer) {
  compact::Follower follower(StoredModel("3/packed_recommender"));
  ASSERT_TRUE(follower.CatchUp());
  std::string bytes(follower.current()->Part(PartOfFile(serving::kCatalogFile)));
  for (size_t size = 0; size < bytes.size(); size += 7)
    EXPECT_THROW(serving::Catalog::Parse(bytes.substr(0, size)), Error);
  bytes[8] = 2;
  EXPECT_THAT([&] { serving::Catalog::Parse(bytes); }, ThrowsMessage<Error>(HasSubstr("newer")));
}

}  // namespace
}  // namespace sparsefluid
