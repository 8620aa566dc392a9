#include "paddle/platform/cpu_quota.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdint>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>

namespace sparsefluid {
namespace {

namespace fs = std::filesystem;

constexpr int kUnlimited = INT_MAX;

enum class Version { kV1, kV2 };

bool ListsCpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

// Each line of /proc/self/cgroup is "number:controllers:path". Version 2 names no controller.
std::optional<fs::path> OwnCgroup(const fs::path& root, Version version) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, path)) {
    if (version == Version::kV2 ? controllers.empty() : ListsCpu(controllers)) return path;
  }
  return std::nullopt;
}

// For no limit, version 1 writes -1 and version 2 writes "max", which reads as 0.
int QuotaIn(const fs::path& folder, Version version) {
  int64_t quota = 0;
  int64_t period = 0;
  if (version == Version::kV2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kUnlimited;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, kUnlimited));
}

// A line of /proc/self/mountinfo is
//   id parent device subtree mount_point options [tags] - type source type_options
// A container often sees only the subtree that is its own.
int QuotaUnderMount(const fs::path& root, const std::string& line) {
  std::string skipped;
  std::string subtree;
  std::string mount_point;
  std::string type;
  std::string options;
  std::istringstream fields(line);
  fields >> skipped >> skipped >> skipped >> subtree >> mount_point;
  while (fields >> skipped && skipped != "-") {
  }
  fields >> type >> skipped >> options;
  if (type != "cgroup2" && (type != "cgroup" || !ListsCpu(options))) return kUnlimited;

  const Version version = type == "cgroup2" ? Version::kV2 : Version::kV1;
  const std::optional<fs::path> own = OwnCgroup(root, version);
  const fs::path below = own.value_or(fs::path()).lexically_relative(subtree);
  if (below.empty() || *below.begin() == "..") return kUnlimited;
  fs::path folder = root / fs::path(mount_point).relative_path();
  int quota = QuotaIn(folder, version);
  for (const fs::path& name : below) quota = std::min(quota, QuotaIn(folder /= name, version));
  return quota;
}

}  // namespace

int ReadCpuQuota(const fs::path& root) {
  std::ifstream mounts(root / "proc/self/mountinfo");
  int quota = kUnlimited;
  for (std::string line; std::getline(mounts, line);) {
    quota = std::min(quota, QuotaUnderMount(root, line));
  }
  return quota == kUnlimited ? 0 : quota;
}

int CpuQuota() {
  constexpr int kUnread = -1;
  static std::atomic<int> quota = kUnread;
  if (quota == kUnread) quota = ReadCpuQuota("/");
  return quota;
}

}  // namespace sparsefluid
