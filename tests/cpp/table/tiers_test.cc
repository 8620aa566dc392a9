// A table with a memory limit, from C++. tools/sanitize runs it for races.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <numeric>
#include <thread>

#include "paddle/table/handle.h"
#include "paddle/table/tiers/spill_file.h"
#include "tests/cpp/regression.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

constexpr int64_t kKeys = 200;

class Tiers : public OnTarget {};
INSTANTIATE_TEST_SUITE_P(On, Tiers, EachDevice(), TargetName);

TEST_P(Tiers, AThreadThatReadsAndServesChangesNoBit) {
  std::vector<int64_t> all(kKeys);
  std::iota(all.begin(), all.end(), 0);
  const Tensor keys = Tensor::FromVector(all);

  const auto rows_with = [&](const AttributeMap& attrs) {
    const Regression model(attrs);
    const Program test = model.main.ForTest();
    const Scope scope;
    Executor trainer(place);
    trainer.Run(model.startup, scope);
    const TableHandle table(scope.FindVar("w")->table());
    {
      const std::jthread other([&](const std::stop_token& stop) {
        Executor server(place);
        for (int64_t i = 0; !stop.stop_requested(); ++i) {
          table.Prefetch(keys);
          table.LookUp(keys);
          server.Run(test, scope, Batch(i * 7 % kKeys), {"score"});
          std::this_thread::yield();
        }
      });
      for (int64_t step = 0; step < 3 * kKeys; ++step) {
        trainer.Run(model.main, scope, Batch(step % kKeys));
      }
    }
    EXPECT_EQ(table.Cache().misses >= 2 * kKeys, !attrs.empty());
    return table.LookUp(keys).ToVector<float>();
  };
  EXPECT_EQ(rows_with({{"memory_limit", int64_t{400}}, {"spill_dir", testing::TempDir()}}),
            rows_with({}));
}

// As a container's policy does, but for the calling thread alone.
bool Forbid(uint32_t system_call) {
  std::array<sock_filter, 4> rules = {
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, system_call, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{rules.size(), rules.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

TEST(SpillFile, ReadsTheSameWhereIoUringIsForbidden) {
  constexpr int64_t kCount = 300;
  std::vector<int64_t> written(kCount);
  std::iota(written.begin(), written.end(), 1);
  SpillFile file(testing::TempDir());
  file.Write(0, {reinterpret_cast<const std::byte*>(written.data()), kCount * 8});
  flags::Set("threads", "1");  // The pool's threads would not have the filter.
  for (const uint32_t forbidden : {SYS_acct, SYS_io_uring_setup, SYS_io_uring_enter}) {
    std::jthread([&] {
      if (!Forbid(forbidden)) GTEST_SKIP() << "this system has no seccomp";
      std::vector<int64_t> read(kCount);
      std::vector<SpillFile::Extent> extents;
      for (int64_t i = kCount; i-- > 0;) {
        extents.push_back({i * 8, 8, reinterpret_cast<std::byte*>(&read[i])});
      }
      file.Read(SpanOf(extents), [] {});
      EXPECT_EQ(read, written);
      extents[7].offset = kCount * 8 - 1;
      EXPECT_THAT([&] { file.Read(SpanOf(extents), [] {}); }, FailsWith("cut short"));
    }).join();
  }
  flags::Set("threads", "0");
}

}  // namespace
}  // namespace sparsefluid
