#include "paddle/platform/cpu_quota.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>

namespace sparsefluid {
namespace {

// A made-up /proc and /sys.
class CpuQuotaTest : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text << "\n";
  }

  void WriteV1(const std::string& folder, int quota) const {
    Write(folder + "/cpu.cfs_quota_us", std::to_string(quota));
    Write(folder + "/cpu.cfs_period_us", "50000");
  }

  int Quota() const { return ReadCpuQuota(root_); }

 private:
  std::filesystem::path root_ = testing::TempDir() + "cpu_quota_" + std::to_string(getpid());
};

TEST_F(CpuQuotaTest, ThereIsNoneWithoutCgroups) { EXPECT_EQ(Quota(), 0); }

TEST_F(CpuQuotaTest, AContainersOwnIsRoundedUp) {
  Write("proc/self/cgroup", "0::/");
  Write("proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw");
  for (const auto& [text, cpus] : {std::pair{"200000 100000", 2},
                                   {"250000 100000", 3},
                                   {"1000 100000", 1},
                                   {"max 100000", 0},
                                   {"100 0", 0},
                                   {"", 0}}) {
    Write("sys/fs/cgroup/cpu.max", text);
    EXPECT_EQ(Quota(), cpus) << text;
  }
}

TEST_F(CpuQuotaTest, TheTightestAncestorCounts) {
  Write("proc/self/cgroup", "0::/pods/ours/app:1");
  Write("proc/self/mountinfo",
        "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / /sys/fs/cgroup rw shared:4 master:2 - cgroup2 cgroup2 rw,nsdelegate");
  Write("sys/fs/cgroup/pods/cpu.max", "max 100000");
  Write("sys/fs/cgroup/pods/theirs/cpu.max", "100000 100000");
  Write("sys/fs/cgroup/pods/ours/app:1/cpu.max", "800000 100000");
  EXPECT_EQ(Quota(), 8);
  Write("sys/fs/cgroup/pods/ours/cpu.max", "400000 100000");
  EXPECT_EQ(Quota(), 4);
}

TEST_F(CpuQuotaTest, Version1MayShowOnlyASubtree) {
  Write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/ours/app\n0::/");
  Write("proc/self/mountinfo",
        "31 30 0:27 /docker/ours /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
        "32 30 0:27 /docker/theirs /theirs ro - cgroup cgroup rw,cpu,cpuacct\n"
        "33 30 0:28 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw");
  WriteV1("theirs", 50000);
  WriteV1("sys/fs/cgroup/cpu,cpuacct", -1);
  EXPECT_EQ(Quota(), 0);
  WriteV1("sys/fs/cgroup/cpu,cpuacct", 300000);
  EXPECT_EQ(Quota(), 6);
  WriteV1("sys/fs/cgroup/cpu,cpuacct/app", 150000);
  EXPECT_EQ(Quota(), 3);
}

}  // namespace
}  // namespace sparsefluid
