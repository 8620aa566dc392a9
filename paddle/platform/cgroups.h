// Finds the cgroups that limit this process, as a container's do.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace sparsefluid {

struct Cgroup {
  std::filesystem::path folder;  // It has the controller's files.
  bool is_v2;
};

// Returns the process's cgroup and its visible ancestors, in each hierarchy that may have the
// controller, such as "cpu" or "memory". It takes `root` for "/".
std::vector<Cgroup> CgroupsOf(const std::string& controller, const std::filesystem::path& root);

}  // namespace sparsefluid
