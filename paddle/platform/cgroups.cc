#include "paddle/platform/cgroups.h"

#include <fstream>
#include <sstream>

namespace sparsefluid {
namespace {

bool ListsController(const std::string& names, const std::string& controller) {
  return ("," + names + ",").find("," + controller + ",") != std::string::npos;
}

// Each line of /proc/self/cgroup is "number:controllers:path". Version 2 names no controller.
std::filesystem::path PathOfOwnCgroup(const std::string& controller, bool is_v2,
                                      const std::filesystem::path& root) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string number, controllers, path;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, path)) {
    if (is_v2 ? controllers.empty() : ListsController(controllers, controller)) return path;
  }
  return {};
}

}  // namespace

// A line of /proc/self/mountinfo is
//   id parent device subtree mount_point options [tags] - type source type_options
// A container often sees only the subtree that is its own.
std::vector<Cgroup> CgroupsOf(const std::string& controller, const std::filesystem::path& root) {
  std::vector<Cgroup> found;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::string skipped, subtree, mount_point, type, options;
    std::istringstream fields(line);
    fields >> skipped >> skipped >> skipped >> subtree >> mount_point;
    while (fields >> skipped && skipped != "-") {
    }
    fields >> type >> skipped >> options;
    const bool is_v2 = type == "cgroup2";
    if (!is_v2 && (type != "cgroup" || !ListsController(options, controller))) continue;

    const auto below = PathOfOwnCgroup(controller, is_v2, root).lexically_relative(subtree);
    if (below.empty() || *below.begin() == "..") continue;
    std::filesystem::path folder = root / std::filesystem::path(mount_point).relative_path();
    found.push_back({folder, is_v2});
    for (const std::filesystem::path& name : below) {
      if (name != ".") found.push_back({folder /= name, is_v2});
    }
  }
  return found;
}

}  // namespace sparsefluid
