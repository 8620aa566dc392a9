#include "paddle/base/features.h"

#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

int64_t Hash(std::string_view name_space, std::string_view text) {
  return KeyHasher(name_space)(text);
}

TEST(Features, AnIdIsItsTrimmedText) {
  const IdFeature user("user");
  EXPECT_EQ(user.KeyOf(" 42.0\t"), 5505776521080710605);
  EXPECT_EQ(user.KeyOf("042"), Hash("user", "042"));
  EXPECT_EQ(user.KeyOf(" \xC2\xA0 "), kMissingKey);
}

TEST(Features, Rule3HashesOneSpellingOfAValue) {
  const IdFeature seen("seen", KeyRule::kVersion3);
  EXPECT_EQ(seen.KeyOf("2024-04-01T01:30:00.000+02:00"), Hash("seen", "2024-03-31 23:30:00Z"));
  EXPECT_EQ(seen.KeyOf("0 days 00:01:30"), Hash("seen", "PT90S"));
  EXPECT_EQ(seen.KeyOf("\\N"), kMissingKey);
  EXPECT_EQ(seen.Read("1.7e+18").fault, IdFault::kRounded);
  std::vector<int64_t> keys;
  seen.AppendBag("[0, 'a', NULL]", "|", keys);
  EXPECT_EQ(keys, HashKeys("seen", {"0", "a"}));
}

TEST(Features, WithoutARuleACellThatNeedsOneThrows) {
  EXPECT_THAT([] { IdFeature("day").KeyOf("2024-03-31 00:00:00"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("key_rule")));
  EXPECT_EQ(IdFeature("day", KeyRule::kVersion1).KeyOf("NULL"), Hash("day", "NULL"));
}

TEST(Features, ABagKeepsItsOrderAndRepeats) {
  std::vector<int64_t> keys;
  IdFeature("seen").AppendBag("b:: a::::b:c::b::", "::", keys);
  EXPECT_EQ(keys, HashKeys("seen", {"b", "a", "b:c", "b"}));
}

TEST(Features, ANumberHasTheKeyOfItsBucket) {
  const NumberFeature price("price", {1.5, 2});
  EXPECT_EQ(price.KeyOf("1.49"), Hash("price", "0"));
  EXPECT_EQ(price.KeyOf("1,5"), Hash("price", "1"));
  EXPECT_EQ(price.KeyOf("2e0"), Hash("price", "2"));
  EXPECT_EQ(price.KeyOf("N/A"), kMissingKey);
  EXPECT_THAT([&] { price.KeyOf("cheap"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("\"cheap\" is not a finite")));
}

}  // namespace
}  // namespace sparsefluid
