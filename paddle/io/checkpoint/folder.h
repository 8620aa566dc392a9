// A folder of numbered checkpoints, and the chains that incremental ones form.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "paddle/io/checkpoint/checkpoint.h"
#include "paddle/io/file.h"

namespace sparsefluid::checkpoint {

// What loading one checkpoint needs: a full one, and then each that adds to the one before.
using Chain = std::vector<const Checkpoint*>;

// Of a folder named like "checkpoint-000007".
std::optional<int64_t> NumberOf(std::string_view name);

// It serves one save, load or inspection, on one thread, since it reads each manifest only once.
class Folder {
 public:
  // Throws for a URL.
  explicit Folder(std::filesystem::path path);

  // Writers take turns, across processes too, and remove nothing that is being read.
  std::unique_ptr<FileLock> LockToRead() const;
  std::unique_ptr<FileLock> LockToWrite() const;

  std::filesystem::path PathOf(int64_t number) const;
  // Where that checkpoint is while it is being written or removed.
  std::filesystem::path DraftOf(int64_t number) const;
  // Ascending.
  std::vector<int64_t> Numbers() const;
  // Returns 0 if there is none.
  int64_t Newest() const;

  // These throw Damaged, and their results last as long as this object.
  const Checkpoint& Read(int64_t number);
  // The number of the one that it adds to, which must be there.
  std::optional<int64_t> ParentOf(int64_t number);
  Chain ChainOf(int64_t number);

  // These require LockToWrite.
  void RemoveDrafts() const;
  // Also keeps their ancestors, and whatever cannot be read or might be needed by that.
  void KeepNewest(int64_t count);

  // These two are for a folder in a draft, which a FolderWriter will publish.

  // Gives it the newest checkpoint of `source`, which must be a full one, by hard links or copies.
  void LinkNewestOf(const Folder& source) const;
  // Renumbers its one checkpoint, if it has one, to be the newest once it is beside the
  // `published`.
  void RenumberAbove(const Folder& published) const;

 private:
  std::filesystem::path path_;
  std::map<int64_t, Checkpoint> read_;
};

}  // namespace sparsefluid::checkpoint
