#include "paddle/executor/scorer.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "paddle/base/features.h"
#include "paddle/data/derived_keys.h"
#include "paddle/executor/compact_model.h"
#include "paddle/io/compact/publication.h"
#include "paddle/io/fluid/tensor_codec.h"

namespace {

thread_local int64_t allocations = 0;

}  // namespace

// A sanitizer has its own, and then nothing is counted.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
void* operator new(size_t bytes) {
  ++allocations;
  if (void* const memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}
#endif

namespace sparsefluid {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Cells = std::vector<std::string_view>;

constexpr char kRecipe[] = R"({"version": 1, "settings": {"model": "deepfm"},
  "target": {"classes": null, "mean": 0, "deviation": 1}, "columns": [
  {"name": "user", "namespace": "user", "role": "id"},
  {"name": "price", "namespace": "price", "role": "number", "edges": [2]},
  {"name": "tags", "namespace": "tags", "role": "bag", "separator": "|"}]})";

std::string Dense(const std::vector<float>& values, const Dims& dims) {
  return Output::ToBytes(
      [&](Output& output) { WriteLoDTensor(output, Tensor::FromVector(values, dims)); });
}

class ScorerTest : public ::testing::Test {
 protected:
  ScorerTest() { Publish(1); }
  ~ScorerTest() override { std::filesystem::remove_all(folder_); }

  // Ann's weight is `x`, and the bias is -x. The hidden layer gives the price's weight again.
  void Publish(float x) {
    const auto part = [](const char* name) { return PartOfVariable(Str("weights.", name)); };
    compact::Publication version(follower_, {{{PartOfFile("recipe.json"), kRecipe},
                                              {part("bias"), Dense({-x}, {1})},
                                              {part("deep.0.w"), Dense({1, 0, 0, 0, 0, 0}, {6, 1})},
                                              {part("deep.out.w"), Dense({1}, {1, 1})}},
                                             {{"weights.ids", 2}}});
    const std::vector<int64_t> keys = {IdFeature("user").KeyOf("ann"),
                                       IdFeature("price").KeyOf("1"), IdFeature("tags").KeyOf("a")};
    const std::vector<float> rows = {x, 2, 10, 3, 200, 0};
    version.BeginTable("weights.ids", true);
    version.AddRows(SpanOf(keys), {rows.data(), 3, 2});
    version.EndTable();
    version.Commit();
  }

  std::filesystem::path folder_ = Str(::testing::TempDir(), "scorer", getpid());
  compact::Follower follower_{folder_};
};

TEST_F(ScorerTest, ScoresRowsWithAndWithoutSharedCells) {
  const Scorer scorer(folder_);
  EXPECT_THAT(scorer.features(), ElementsAre("user", "price", "tags"));
  std::vector<double> scores(2);
  const Scorer::Report report = scorer.Score(Cells{"ann", "2.5", "", "bob", "", "a|x|y|z"}, scores);
  EXPECT_THAT(scores, ElementsAre(10 + 2 * 3 + 10, 200 / 2 - 1));
  EXPECT_EQ(std::tuple(report.version, report.ids, report.unknown_ids), std::tuple(1, 6, 4));

  const Scorer::SharedCell shared[] = {{"tags", "a"}, {"user", "ann"}};
  scorer.Score(Cells{"1", "7"}, scores, shared);
  EXPECT_THAT(scores, ElementsAre(200, 226));
}

TEST_F(ScorerTest, NamesWhatIsWrong) {
  const Scorer scorer(folder_);
  const auto refuses = [&](const Cells& cells, std::vector<Scorer::SharedCell> shared,
                           const char* message) {
    double score = 0;
    EXPECT_THAT(
        [&] {
          scorer.Score(cells, {&score, 1}, shared);
        },
        ThrowsMessage<Error>(HasSubstr(message)));
  };
  refuses({"ann", "dear", ""}, {}, "\"price\" in row 0 is not a finite number");
  refuses({"ann", "1"}, {}, "each row needs 3 cells");
  refuses({"1", "2"}, {{"user", ""}, {"tags", ""}}, "2 rows, but room for 1");
  refuses({"1", ""}, {{"usr", ""}}, "no feature \"usr\"");
  refuses({"1", ""}, {{"user", ""}, {"user", ""}}, "shared twice");
  EXPECT_THAT([&] { Scorer(folder_ / "absent"); },
              ThrowsMessage<Error>(HasSubstr("holds no model")));
}

TEST_F(ScorerTest, OutlastsTheTruncationOfItsFile) {
  const Scorer scorer(folder_);
  std::filesystem::resize_file(folder_ / compact::BaseName(1), 0);
  double score = 0;
  scorer.Score(Cells{"ann", "2.5", ""}, {&score, 1});
  EXPECT_EQ(score, 10 + 2 * 3 + 10);
}

TEST_F(ScorerTest, TakesNoUrlForAFolder) {
  EXPECT_THAT([] { Scorer("nosuchstore://bucket/live"); },
              ThrowsMessage<Error>(HasSubstr("is a URL")));
}

TEST_F(ScorerTest, ASteadyCallAllocatesNothing) {
  Publish(2);
  const int64_t at_first = allocations;
  const Scorer scorer(folder_);
  if (allocations == at_first) GTEST_SKIP() << "this build does not count allocations";
  const Cells cells = {"1.250", "a|b", "NA", "c"};
  const Scorer::SharedCell shared[] = {{"user", "ann"}};
  std::vector<double> scores(2);
  scorer.Score(cells, scores, shared);
  const int64_t before = allocations;
  scorer.Score(cells, scores, shared);
  EXPECT_EQ(allocations, before);
}

TEST_F(ScorerTest, ScoresEachLabelOfAnAverageWithACrossAndKnots) {
  constexpr char kAverage[] = R"({"version": 2, "settings": {"model": "average", "knots": 2,
    "members": [{"model": "lr", "width": 0}, {"model": "lr", "width": 0}],
    "crosses": [["price", "user"]]},
    "target": {"classes": null, "mean": 0, "deviation": 1},
    "more_targets": [{"classes": null, "mean": 1000, "deviation": 2}], "columns": [
    {"name": "late", "namespace": "late", "role": "label", "head": 1},
    {"name": "early", "namespace": "early", "role": "label"},
    {"name": "user", "namespace": "user", "role": "id"},
    {"name": "price", "namespace": "price", "role": "number", "edges": [2, 4]}]})";
  const auto part = [](const char* name) { return PartOfVariable(Str("weights.", name)); };
  compact::Publication version(follower_, {{{PartOfFile("recipe.json"), kAverage},
                                            {part("bias"), Dense({1, 0}, {2})},
                                            {part("member.0.mix.w"), Dense({0, 1, 0, 0}, {2, 2})},
                                            {part("member.1.mix.w"), Dense({0, 0, 0, 0}, {2, 2})}},
                                           {{"weights.ids", 4}}});
  const int64_t parts[] = {IdFeature("price").KeyOf("1"), IdFeature("user").KeyOf("ann")};
  const std::vector<int64_t> keys = {parts[0],
                                     data::CrossKey({0, 1}, [&](int64_t i) { return parts[i]; })};
  const std::vector<float> rows = {8, 0, 0, 0, 0, 0, 200, 20};
  version.BeginTable("weights.ids", true);
  version.AddRows(SpanOf(keys), {rows.data(), 2, 4});
  version.EndTable();
  version.Commit();

  const Scorer scorer(folder_);
  EXPECT_THAT(scorer.labels(), ElementsAre("early", "late"));
  const Cells prices = {"3", "5"};  // Halfway to the second knot, and at it.
  const Scorer::SharedCell shared[] = {{"user", "ann"}};
  std::vector<double> scores(4);
  scorer.Score(prices, scores, shared);
  EXPECT_THAT(scores, ElementsAre((4 + 200) / 2 + 1, 1000 + 4 + 20, 8 / 2 + 1, 1000 + 8));
  const int64_t before = allocations;
  scorer.Score(prices, scores, shared);
  EXPECT_EQ(allocations, before);
}

TEST_F(ScorerTest, EachCallSeesOneVersionWhileItFollows) {
  constexpr int kVersions = 300;  // Past a fold.
  const Scorer scorer(folder_, {.watch = true});
  std::atomic<int> mixed = 0;
  const auto serve = [&] {
    std::vector<double> scores(2);
    for (int64_t version = 0; version < kVersions; std::this_thread::yield()) {
      version = scorer.Score(Cells{"ann", "", "", "", "", ""}, scores).version;
      mixed += scores[0] != 0 || scores[1] != static_cast<double>(-version) ? 1 : 0;
    }
  };
  {
    const std::jthread first(serve), second(serve);
    for (int version = 2; version <= kVersions; ++version) {
      Publish(static_cast<float>(version));
      if (version % 3 == 0 && version < kVersions) scorer.Refresh();
    }
  }
  EXPECT_EQ(mixed, 0);
  EXPECT_EQ(scorer.problem(), "");
  EXPECT_LT(compact::Listing(folder_).deltas.size(), 100);
}

}  // namespace
}  // namespace sparsefluid
