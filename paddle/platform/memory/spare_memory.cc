#include "paddle/platform/memory/spare_memory.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <map>
#include <string>

#include "paddle/platform/cgroups.h"

namespace sparsefluid {
namespace {

// Each line of the file starts with a name and a number.
std::map<std::string, int64_t> NamedNumbersIn(const std::filesystem::path& path) {
  std::map<std::string, int64_t> numbers;
  std::ifstream file(path);
  for (std::string name; file >> name && file >> numbers[name];) {
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return numbers;
}

// For no limit, version 2 writes "max", which reads as 0, and version 1 a huge number.
int64_t SpareMemoryIn(const Cgroup& cgroup) {
  int64_t limit = 0, used = 0;
  std::ifstream(cgroup.folder / (cgroup.is_v2 ? "memory.max" : "memory.limit_in_bytes")) >> limit;
  if (limit <= 0) return INT64_MAX;
  std::ifstream(cgroup.folder / (cgroup.is_v2 ? "memory.current" : "memory.usage_in_bytes")) >>
      used;
  std::map<std::string, int64_t> kinds = NamedNumbersIn(cgroup.folder / "memory.stat");
  const std::string prefix = cgroup.is_v2 ? "" : "total_";
  // The kernel's caches of file names and inodes also give way when memory is needed.
  const int64_t cached =
      kinds[prefix + "active_file"] + kinds[prefix + "inactive_file"] + kinds["slab_reclaimable"];
  return limit - std::clamp<int64_t>(used - cached, 0, limit);
}

}  // namespace

int64_t SpareMemory(const std::filesystem::path& root) {
  std::map<std::string, int64_t> kibibytes = NamedNumbersIn(root / "proc/meminfo");
  int64_t spare = kibibytes.contains("MemAvailable:")
                      ? (kibibytes["MemAvailable:"] + kibibytes["SwapFree:"]) * 1024
                      : INT64_MAX;
  for (const Cgroup& cgroup : CgroupsOf("memory", root)) {
    spare = std::min(spare, SpareMemoryIn(cgroup));
  }
  return spare;
}

}  // namespace sparsefluid
