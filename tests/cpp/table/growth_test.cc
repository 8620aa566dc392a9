// The CPU's index while its keys move to larger buckets, and while several threads insert.
#include <algorithm>
#include <random>
#include <unordered_map>
#include <utility>

#include "paddle/table/keyed_columns.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

using Keys = std::vector<int64_t>;

// The key whose hash this is.
int64_t Unmix(uint64_t z) {
  z = (z ^ z >> 31 ^ z >> 62) * 0x319642B2D24D8EC3;
  z = (z ^ z >> 27 ^ z >> 54) * 0x96DE1B173F119089;
  return static_cast<int64_t>(z ^ z >> 30 ^ z >> 60);
}

class Growth : public testing::TestWithParam<int> {
 protected:
  void SetUp() override { flags::Set("threads", std::to_string(GetParam())); }
  void TearDown() override { flags::Set("threads", "0"); }

  // Some keys repeat. Some crowd the last bucket of each eighth, and so spill past every boundary
  // between threads, and round the end.
  Keys Batch(int64_t size) {
    Keys batch(size);
    for (int64_t i = 0; i < size; ++i) {
      const uint64_t draw = random();
      batch[i] = static_cast<int64_t>(draw);
      if (draw % 4 == 0) batch[i] = batch[draw / 4 % (i + 1)];
      if (draw % 16 == 1 && !keys.empty()) batch[i] = keys[draw / 16 % keys.size()];
      if (draw % 1024 == 2) batch[i] = Unmix(draw | ((uint64_t{1} << 25) - 1) << 36);
    }
    return batch;
  }

  void Insert(const Keys& batch) {
    const kernels::Padding padding{true, batch[1]};
    Keys expected;
    for (const int64_t key : batch) {
      if (!padding.Is(key) && slots.emplace(key, keys.size()).second) keys.push_back(key);
      expected.push_back(padding.Is(key) ? kernels::kNoSlot : slots[key]);
    }
    Keys found(batch.size());
    columns.FindOrInsert(SpanOf(batch), padding, found.data());
    ASSERT_TRUE(found == expected);
    ASSERT_TRUE(std::equal(keys.begin(), keys.end(), columns.keys()));
  }

  void FillUntilHalfMoved() {
    while (columns.index().bytes() < 5 << 20) ASSERT_NO_FATAL_FAILURE(Insert(Batch(10'000)));
    ASSERT_EQ(columns.index().bytes(), 6 << 20);
  }

  void RemoveEvery(int64_t step) {
    Keys doomed;
    Keys gone;
    for (int64_t slot = 0; slot < std::ssize(keys); slot += step) {
      slots.erase(gone.emplace_back(keys[doomed.emplace_back(slot)]));
    }
    columns.Remove(Tensor::FromVector(doomed));
    ASSERT_TRUE(columns.SlotsOf(SpanOf(gone)).ToVector<int64_t>() ==
                Keys(gone.size(), kernels::kNoSlot));
    keys.assign(columns.keys(), columns.keys() + columns.size());
    ASSERT_EQ(keys.size(), slots.size());
    for (int64_t slot = 0; const int64_t key : keys) slots.at(key) = slot++;
  }

  void ExpectAllFound() {
    const Keys found = columns.SlotsOf(SpanOf(keys)).ToVector<int64_t>();
    for (int64_t slot = 0; slot < std::ssize(keys); ++slot) ASSERT_EQ(found[slot], slot);
  }

  std::mt19937_64 random{1};
  KeyedColumns columns{CPUPlace()};
  std::unordered_map<int64_t, int64_t> slots;
  Keys keys;
};
INSTANTIATE_TEST_SUITE_P(Threads, Growth, testing::Values(1, 8));

TEST_P(Growth, KeysKeepTheirSlotsWhileTheIndexGrowsInSteps) {
  ASSERT_EQ(Mix(Unmix(12345)), 12345);
  constexpr int64_t kBefore = 16 << 20;  // The bytes of an index that is full at 917,504 keys.
  while (keys.size() < 850'000) ASSERT_NO_FATAL_FAILURE(Insert(Batch(100'000)));
  int steps_between = 0;
  while (columns.index().bytes() < 2 * kBefore) {
    const int64_t bytes = columns.index().bytes();
    ASSERT_NO_FATAL_FAILURE(Insert(Batch(40'000)));
    ASSERT_NO_FATAL_FAILURE(RemoveEvery(97));
    ASSERT_NO_FATAL_FAILURE(ExpectAllFound());
    EXPECT_LT(columns.index().bytes() - bytes, kBefore / 2);
    steps_between += bytes > kBefore ? 1 : 0;
  }
  EXPECT_GE(steps_between, 3);
}

TEST_P(Growth, AnIndexCanBeOutgrownWhileItGrows) {
  ASSERT_NO_FATAL_FAILURE(FillUntilHalfMoved());
  ASSERT_NO_FATAL_FAILURE(Insert(Batch(400'000)));
  ExpectAllFound();
}

TEST_P(Growth, AnIndexCanBeClearedWhileItGrows) {
  ASSERT_NO_FATAL_FAILURE(FillUntilHalfMoved());
  columns.Clear();
  slots.clear();
  Insert(std::exchange(keys, {}));
}

}  // namespace
}  // namespace sparsefluid
