// Verifies checkpoints: those that one load reads, or each of a folder's in turn.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "paddle/io/checkpoint/folder.h"
#include "paddle/io/checkpoint/ranks.h"

namespace sparsefluid::checkpoint {

// Checks all that loading those variables reads, so that no size is taken on trust. The newest
// checkpoint must have them. Each rank reads a share of the files, and throws Damaged for those.
void Verify(const Chain& chain, const std::vector<std::string>& names, const Ranks& ranks);

// Tells which of a folder's checkpoints would load. It verifies each file once at most.
class Audit {
 public:
  // The caller holds a lock on the folder.
  explicit Audit(Folder& folder) : folder_(folder) {}

  // Empty if there is none.
  const std::string& ProblemOf(int64_t number);

 private:
  // What a checkpoint hands down to those that add to it.
  struct Finding {
    struct OfTable {
      int64_t keys_written = 0;  // In its whole chain.
      std::string problem;
    };

    const Checkpoint* checkpoint = nullptr;  // Null if its chain is broken.
    std::map<std::string, OfTable> tables;
    std::string problem;
  };

  static Finding Examine(const Checkpoint& checkpoint, const Finding& parent);

  Folder& folder_;
  std::map<int64_t, Finding> findings_;
};

struct Report {
  int64_t number = 0;
  std::optional<std::string> summary;  // See Manifest::Summary. Unset if the manifest is damaged.
  std::string extra;
  std::string problem;  // Empty if it would load, and its rows are finite.
};

// One report for each of the folder's checkpoints, or for just that one.
std::vector<Report> Inspect(const std::filesystem::path& path, std::optional<int64_t> only);

// Whether every weight and optimizer state in the folder's checkpoints is finite. It holds one
// array at a time, and verifies no checksum.
bool AreAllFinite(const std::filesystem::path& path);

}  // namespace sparsefluid::checkpoint
