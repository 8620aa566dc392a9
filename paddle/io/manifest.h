// The list of a folder's files and their checksums, which docs/formats.md lays out.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace sparsefluid {

// The names that a FolderWriter keeps for itself in a folder.
inline constexpr char kManifestName[] = "__manifest__";
inline constexpr char kDraftName[] = "__draft__";    // Being written. Readers ignore it.
inline constexpr char kCommitName[] = "__commit__";  // Committed, and being moved into place.
inline constexpr char kWritersLock[] = "__lock__";

// A manifest starts with its own checksum, which so tells one version of a folder from all others.
inline constexpr int kManifestIdBytes = 16;

struct Manifest {
  struct Entry {
    int64_t bytes = 0;
    std::string checksum;
  };

  // Whether the name, or a folder above it, is among the `removed`.
  bool Removes(const std::string& name) const;

  int64_t generation = 0;              // The number of commits so far.
  std::map<std::string, Entry> files;  // By their paths within the folder.
  std::set<std::string> removed;       // The files and folders that the last commit removes.
};

std::string SerializeManifest(const Manifest& manifest);
// Returns nothing if the bytes are damaged. Throws if they are of a newer format.
std::optional<Manifest> ParseManifest(const std::string& bytes);

}  // namespace sparsefluid
