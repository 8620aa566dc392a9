#include "paddle/platform/cpu_quota.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdint>
#include <fstream>

#include "paddle/platform/cgroups.h"

namespace sparsefluid {
namespace {

constexpr int kUnlimited = INT_MAX;

// For no limit, version 1 writes -1 and version 2 writes "max", which reads as 0.
int QuotaIn(const Cgroup& cgroup) {
  int64_t quota = 0;
  int64_t period = 0;
  if (cgroup.is_v2) {
    std::ifstream(cgroup.folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(cgroup.folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup.folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kUnlimited;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, kUnlimited));
}

}  // namespace

int ReadCpuQuota(const std::filesystem::path& root) {
  int quota = kUnlimited;
  for (const Cgroup& cgroup : CgroupsOf("cpu", root)) quota = std::min(quota, QuotaIn(cgroup));
  return quota == kUnlimited ? 0 : quota;
}

int CpuQuota() {
  constexpr int kUnread = -1;
  static std::atomic<int> quota = kUnread;
  if (quota == kUnread) quota = ReadCpuQuota("/");
  return quota;
}

}  // namespace sparsefluid
