// The one way in which files reach their names: they are written in a folder that no reader looks
// at, put on the disk, and then renamed.
#pragma once

#include <filesystem>
#include <optional>

#include "paddle/io/file.h"

namespace sparsefluid {

// In a folder of checkpoints: shared by those who load, and exclusive for a whole save.
inline constexpr char kReadersLock[] = ".lock";

// The caller sees to it that no other draft has the same path, by a lock or by a unique name.
// Where the file system has no locks, committing a draft that another has replaced throws.
class Draft {
 public:
  // Creates an empty folder, in place of any that a process left there when it died.
  explicit Draft(std::filesystem::path path);
  // Removes what was not committed.
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  const std::filesystem::path& path() const { return path_; }

  // Throws if another draft has taken its place.
  void RequireOwn() const;

  // Gives the folder a name that is not in use. All its files appear at one instant.
  void CommitAs(const std::filesystem::path& name);
  // Moves its files into another folder, as MoveFiles does. Each appears whole, one after another.
  void CommitInto(const std::filesystem::path& folder);

 private:
  bool HasBeenReplaced() const;

  std::filesystem::path path_;
  std::optional<File> opened_;  // The folder, if the file system counts its links.
};

// Throws if MoveFiles is bound to fail halfway, as when a file would take a folder's name.
void RequireMovable(const std::filesystem::path& from, const std::filesystem::path& to);

// Moves all that `from` holds, but for the name `except`, over what `to` holds, and syncs the
// names. A subfolder that `to` lacks moves at one instant. Calling it again finishes the work.
void MoveFiles(const std::filesystem::path& from, const std::filesystem::path& to,
               const std::filesystem::path& except = {});

}  // namespace sparsefluid
