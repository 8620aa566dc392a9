#include "paddle/platform/memory/spare_memory.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>

namespace sparsefluid {
namespace {

class SpareMemoryTest : public ::testing::Test {
 protected:
  ~SpareMemoryTest() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  std::filesystem::path root_ = ::testing::TempDir() + "spare" + std::to_string(getpid());
};

TEST_F(SpareMemoryTest, IsTheLeastOfTheHostAndEveryCgroupAbove) {
  EXPECT_EQ(SpareMemory(root_), INT64_MAX);
  Write("proc/meminfo", "MemTotal: 99 kB\nMemAvailable: 8 kB\nSwapFree: 2 kB\n");
  EXPECT_EQ(SpareMemory(root_), 10240);
  Write("proc/self/mountinfo", "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw\n");
  Write("proc/self/cgroup", "0::/pod/app\n");
  Write("cg/pod/app/memory.max", "max\n");
  Write("cg/pod/memory.max", "5000\n");
  Write("cg/pod/memory.current", "4000\n");
  Write("cg/pod/memory.stat", "shmem 900\ninactive_file 300\nactive_file 20\n");
  EXPECT_EQ(SpareMemory(root_), 1320);
  Write("cg/pod/memory.stat", "inactive_file 300\nslab_reclaimable 50\nslab_unreclaimable 7\n");
  EXPECT_EQ(SpareMemory(root_), 1350);
}

TEST_F(SpareMemoryTest, ReadsAContainersOwnSubtreeInVersion1) {
  Write("proc/self/mountinfo", "1 0 0:1 /docker/a /cg rw - cgroup cgroup rw,memory\n");
  Write("proc/self/cgroup", "3:cpu:/other\n4:memory:/docker/a\n");
  Write("cg/memory.limit_in_bytes", "5000\n");
  Write("cg/memory.usage_in_bytes", "4000\n");
  Write("cg/memory.stat", "inactive_file 1\ntotal_inactive_file 300\n");
  EXPECT_EQ(SpareMemory(root_), 1300);
}

}  // namespace
}  // namespace sparsefluid
