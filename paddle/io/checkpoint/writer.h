// Writes one rank's files of a checkpoint, and the manifest that joins those of all.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "paddle/framework/sharding.h"
#include "paddle/io/checkpoint/manifest.h"
#include "paddle/table/snapshot.h"

namespace sparsefluid::checkpoint {

// The caller holds a ScopeLock for saving, until after Finish.
class Writer {
 public:
  // Its files go in `draft`, under names that start with `prefix`.
  Writer(std::filesystem::path draft, std::string prefix)
      : draft_(std::move(draft)), prefix_(std::move(prefix)) {}

  void AddTable(const std::string& name, const TableSaver& table, bool only_changes);
  // For any other variable. The ids of a SelectedRows count from `first_row`.
  void AddValues(const std::string& name, const Variable& variable, int64_t first_row);
  // Returns a manifest of what it has written.
  Manifest Finish();

 private:
  void AddArray(const std::string& name, const Tensor& tensor);
  void WriteWaitingArrays();
  SavedFile& WriteFile(std::string_view kind, const HostArrays& arrays);

  std::filesystem::path draft_;
  std::string prefix_;
  Manifest written_;
  HostArrays waiting_;  // Small arrays wait to share a file.
  int64_t waiting_bytes_ = 0;
};

// Describes each sharded variable as a whole. The files and rows follow in the order of the ranks.
Manifest JoinRanks(const std::vector<Manifest>& by_rank, const Sharding& sharding);

// Returns its checksum.
std::string WriteManifest(const std::filesystem::path& draft, const Manifest& manifest);

}  // namespace sparsefluid::checkpoint
