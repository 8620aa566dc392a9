#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <numeric>

#include "paddle/platform/memory/allocator.h"
#include "paddle/platform/parallel.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

class Threads : public testing::Test {
 protected:
  void SetUp() override { flags::Set("threads", "4"); }
  void TearDown() override { flags::Set("threads", "0"); }

  static int64_t SumUpTo(int64_t count) {
    std::atomic<int64_t> sum = 0;
    ParallelFor(count, 7, [&](int64_t begin, int64_t end) {
      EXPECT_EQ(begin % 7, 0);
      for (int64_t i = begin; i < end; ++i) sum += i + 1;
    });
    return sum;
  }
};

TEST_F(Threads, EveryIndexIsVisitedOnce) {
  for (const int64_t count : {0, 1, 7, 8, 10'000})
    EXPECT_EQ(SumUpTo(count), count * (count + 1) / 2);
}

TEST_F(Threads, LoopsNest) {
  std::atomic<int64_t> sum = 0;
  ParallelFor(16, 1, [&](int64_t /*begin*/, int64_t /*end*/) { sum += SumUpTo(100); });
  EXPECT_EQ(sum, 16 * 5050);
}

TEST_F(Threads, AnExceptionReachesTheCaller) {
  const auto body = [](int64_t begin, int64_t /*end*/) { Require(begin != 50, "piece ", begin); };
  EXPECT_THAT([&] { ParallelFor(100, 1, body); }, FailsWith("piece 50"));
}

TEST_F(Threads, AForkedChildGetsThreadsOfItsOwn) {
  ASSERT_EQ(SumUpTo(100), 5050);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    // Each piece waits for the other, so one thread alone would never finish.
    std::atomic<int> started = 0;
    ParallelFor(2, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
      for (++started; started < 2;) sched_yield();
    });
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

class Memory : public OnTarget {};
INSTANTIATE_TEST_SUITE_P(On, Memory, EachDevice(), TargetName);

TEST_P(Memory, GrowingKeepsTheContent) {
  const auto memory = GrowingMemory::On(place);
  std::vector<int64_t> sizes;
  for (int64_t size = 16; size < 200 << 20; size *= 5) {
    memory->Reserve(size);
    CopyBytes(place, memory->data() + size - 8, CPUPlace(), &size, 8);
    sizes.push_back(size);
  }
  EXPECT_THAT([&] { memory->Reserve(int64_t{1} << 46); }, FailsWith("out of"));
  for (const int64_t size : sizes)
    EXPECT_EQ(ReadBack(place, memory->as<int64_t>() + size / 8 - 1), size);
}

TEST_P(Memory, EachPlaceHasItsOwnLimitOnKeptBlocks) {
  const int64_t megabytes = flags::cache_bytes() >> 20;
  flags::Set("cache_mb", "1");
  ReleaseCachedMemory();
  const int64_t before = CountsSoFar().system_allocations;
  for (int round = 0; round < 3; ++round) {
    for (const Place each : {CPUPlace(), place}) Allocate(each, 1 << 20);
  }
  EXPECT_EQ(CountsSoFar().system_allocations - before, place.is_cpu() ? 1 : 2);
  flags::Set("cache_mb", Str(megabytes));
}

TEST_P(Memory, TheCheckCountsAWritePastTheEnd) {
  flags::Set("check_memory", "true");
  const int64_t before = CountsSoFar().overruns;
  SetBytes(place, Allocate(place, 40).get(), 0, 40);
  EXPECT_EQ(CountsSoFar().overruns, before);
  SetBytes(place, Allocate(place, 40).get(), 0, 41);
  EXPECT_EQ(CountsSoFar().overruns, before + 1);
  flags::Set("check_memory", "false");
}

}  // namespace
}  // namespace sparsefluid
