// Open files, locks on them, and the calls that put files on the disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "paddle/base/error.h"

namespace sparsefluid {

// Returns call(). Its Error, which names no file, gets a start such as "cannot load PATH: ".
template <class Call>
auto Attempt(const char* verb, const std::filesystem::path& path, Call call) try {
  return call();
} catch (const Error& error) {
  throw error.Reworded(Str("cannot ", verb, " ", path.string(), ": ", error.what()));
}

// A regular file, open for reading. It stays readable when its name is given to another. Any number
// of threads may share one. Its errors do not name the file: the caller knows what it is for.
class File {
 public:
  // Returns null if there is no such file.
  static std::shared_ptr<const File> Find(const std::filesystem::path& path);
  static std::shared_ptr<const File> Open(const std::filesystem::path& path);

  explicit File(int descriptor) : descriptor_(descriptor) {}
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  int descriptor() const { return descriptor_; }
  int64_t size() const;
  void ReadAt(int64_t offset, void* to, int64_t bytes) const;

 private:
  int descriptor_;
};

// An flock. It is on a file, since on NFS a folder's holds only within one host. A file
// system that has no locks grants it at once.
class FileLock {
 public:
  enum class Afterwards { kKeepFile, kRemoveFile };
  struct Shared {};

  // Exclusive. Creates the file if need be, and waits. Throws if this thread already holds it.
  FileLock(std::filesystem::path path, Afterwards afterwards);
  // Locks nothing if there is no such file, since a reader may have no right to create it.
  FileLock(std::filesystem::path path, Shared);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  std::filesystem::path path_;
  Afterwards afterwards_ = Afterwards::kKeepFile;
  std::shared_ptr<const File> file_;
};

// Puts a file's content, or a folder's names, on the disk. Some file systems cannot sync a folder,
// which is no error.
void Sync(const std::filesystem::path& path);
// Asks the system to start writing a file to the disk, and does not wait.
void StartSync(const std::filesystem::path& path);

// Creates and syncs what is missing of the folder and its parents. Throws for a URL.
void CreateFolder(const std::filesystem::path& folder);

// These are the standard library's calls, but throw an Error that names the path.
void Rename(const std::filesystem::path& from, const std::filesystem::path& to);
void RemoveTree(const std::filesystem::path& path);
// Follows links. It is `not_found` if nothing has that name, and `none` if that cannot be told.
std::filesystem::file_type TypeOf(const std::filesystem::path& path);
// In ascending order. A folder that does not exist has none.
std::vector<std::string> NamesInFolder(const std::filesystem::path& folder);

// `folder / name`. Throws if the name, which may come from a file, leads anywhere else.
std::filesystem::path PathInside(const std::filesystem::path& folder, const std::string& name);

}  // namespace sparsefluid
