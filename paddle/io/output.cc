#include "paddle/io/output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "paddle/base/error.h"
#include "paddle/io/input.h"

namespace sparsefluid {
namespace {

namespace fs = std::filesystem;

void RequireSuccess(bool succeeded) { Require(succeeded, std::strerror(errno)); }

void CreateFolder(const fs::path& folder) {
  std::error_code problem;
  fs::create_directories(folder, problem);
  Require(!problem, "cannot create the folder ", folder.string(), ": ", problem.message());
}

fs::path DraftOf(const fs::path& path) { return path.string() + ".saving"; }

}  // namespace

void Output::Write(const void* from, int64_t bytes) {
  RequireSuccess(bytes == 0 || std::fwrite(from, bytes, 1, file_) == 1);
}

FileBatch::FileBatch(fs::path folder) : folder_(std::move(folder)) {
  CreateFolder(folder_);
  folder_descriptor_ = open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  Require(folder_descriptor_ >= 0, "cannot open ", folder_.string(), ": ", std::strerror(errno));
  while (flock(folder_descriptor_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

FileBatch::~FileBatch() {
  for (const fs::path& path : added_) unlink(DraftOf(path).c_str());
  flock(folder_descriptor_, LOCK_UN);  // A forked child may still hold the descriptor.
  close(folder_descriptor_);
}

std::string FileBatch::Add(const std::string& name, FunctionRef<void(Output&)> write) {
  const fs::path path = PathInside(folder_, name);
  try {
    Require(std::count(added_.begin(), added_.end(), path) == 0, "two files have that name");
    Require(!fs::is_directory(path), "it is a folder");
    CreateFolder(path.parent_path());
    added_.push_back(path);
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
        std::fopen(DraftOf(path).c_str(), "wbe"), std::fclose);
    RequireSuccess(file != nullptr);
    Output output(file.get());
    write(output);
    RequireSuccess(std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0);
    return ChecksumOfFile(DraftOf(path));
  } catch (const std::runtime_error& error) {
    Fail("cannot write ", path.string(), ": ", error.what());
  }
}

void FileBatch::Remove(const std::string& name) { removed_.push_back(PathInside(folder_, name)); }

void FileBatch::Commit() try {
  for (const fs::path& path : removed_)
    RequireSuccess(unlink(path.c_str()) == 0 || errno == ENOENT);
  for (const fs::path& path : added_) {
    RequireSuccess(std::rename(DraftOf(path).c_str(), path.c_str()) == 0);
  }
  added_.clear();
  RequireSuccess(fsync(folder_descriptor_) == 0);
} catch (const Error& error) {
  Fail("cannot finish saving to ", folder_.string(), ": ", error.what());
}

}  // namespace sparsefluid
