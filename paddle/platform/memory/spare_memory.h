// How much more memory this process can fill. Past that the kernel kills it, and no call fails.
#pragma once

#include <cstdint>
#include <filesystem>

namespace sparsefluid {

// Returns the least, in bytes, that the host and the process's cgroups have left, counting cached
// files as free. It is INT64_MAX if none can be read. Each call reads a few files under `root`.
int64_t SpareMemory(const std::filesystem::path& root = "/");

}  // namespace sparsefluid
