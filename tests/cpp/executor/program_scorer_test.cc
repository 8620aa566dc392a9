// A Scorer of a program that has no recipe.
#include <gmock/gmock.h>
#include <unistd.h>

#include "paddle/executor/saved_model.h"
#include "paddle/executor/scorer.h"
#include "tests/cpp/regression.h"

namespace sparsefluid {
namespace {

class ProgramScorerTest : public ::testing::Test {
 protected:
  ProgramScorerTest() { executor_.Run(model_.startup, scope_); }
  ~ProgramScorerTest() override { std::filesystem::remove_all(folder_); }

  // Returns the scores that the saved model should give.
  std::vector<float> TrainAndSave() {
    executor_.Run(model_.main, scope_, Batch());
    SaveModel({folder_}, model_.main, {{"keys"}, {"score"}}, &scope_);
    const Scope loaded;
    const Model saved = LoadModel({folder_}, loaded, CPUPlace());
    return executor_.Run(saved.program, loaded, {Batch()[0]}, {"score"})[0]
        .tensor()
        ->ToVector<float>();
  }

  std::filesystem::path folder_ = Str(::testing::TempDir(), "program_scorer", getpid());
  Regression model_;
  Scope scope_;
  Executor executor_{CPUPlace()};
  LoDTensor keys_ = *Batch()[0].value.tensor();
};

TEST_F(ProgramScorerTest, RunsTheProgramAndFollowsItsFolder) {
  const std::vector<float> first = TrainAndSave();
  const Scorer scorer(folder_);
  EXPECT_THAT(scorer.features(), ::testing::ElementsAre("keys"));
  EXPECT_THAT(scorer.labels(), ::testing::ElementsAre("score"));
  const std::vector<LoDTensor> kept = scorer.Run({{"keys", keys_}});

  const std::vector<float> second = TrainAndSave();
  EXPECT_TRUE(scorer.Refresh());
  const Scorer::Feed feeds[] = {{"keys", keys_}};
  std::vector<float> lent;
  const auto keep = [&](Span<const LoDTensor> targets) { lent = targets[0].ToVector<float>(); };
  EXPECT_EQ(scorer.Run(feeds, keep), 2);
  EXPECT_EQ(lent, second);
  EXPECT_EQ(kept[0].ToVector<float>(), first);
  EXPECT_NE(first, second);

  SaveModel({folder_}, model_.main, {{"keys"}, {"rows"}}, &scope_);
  EXPECT_FALSE(scorer.Refresh());
  EXPECT_THAT(scorer.problem(), ::testing::HasSubstr("has other columns, feeds or targets"));
}

TEST_F(ProgramScorerTest, NamesABadFeed) {
  const std::vector<float> expected = TrainAndSave();
  const Scorer scorer(folder_);
  const auto says = [](const char* message) {
    return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(message));
  };
  const auto running = [&](std::vector<Scorer::Feed> feeds) {
    return [&scorer, feeds = std::move(feeds)] { scorer.Run(feeds); };
  };
  EXPECT_THAT(running({}), says("\"keys\" is missing"));
  EXPECT_THAT(running({{"key", keys_}}), says("no feed \"key\"; its feeds are keys"));
  EXPECT_THAT(running({{"keys", keys_}, {"keys", keys_}}), says("is given twice"));
  EXPECT_THAT(running({{"keys", {}}}), says("has no value"));
  EXPECT_THAT(running({{"keys", Tensor::FromVector<int64_t>({1})}}), says("lod_level 1"));
  EXPECT_THAT([&] { scorer.Score(std::span<const std::string_view>(), {}); }, says("call Run"));
  EXPECT_EQ(scorer.Run({{"keys", keys_}})[0].ToVector<float>(), expected);
}

}  // namespace
}  // namespace sparsefluid
