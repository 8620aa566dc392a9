// The limit on CPU time that a container, or any other cgroup, puts on this process.
#pragma once

#include <filesystem>

namespace sparsefluid {

// How many CPUs the tightest quota of the process's cgroup and its ancestors can keep busy, rounded
// up; 0 if there is none. It reads the files of cgroup v1 and v2, taking `root` for "/".
int ReadCpuQuota(const std::filesystem::path& root);

// ReadCpuQuota("/"), as it was at the first call. Takes no lock, so it works after a fork.
int CpuQuota();

}  // namespace sparsefluid
