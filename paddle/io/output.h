// Writes files so that a failure leaves the old ones as they were.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "paddle/base/function_ref.h"

namespace sparsefluid {

class Output {
 public:
  explicit Output(std::FILE* file) : file_(file) {}

  void Write(const void* from, int64_t bytes);
  template <class Number>
  void Write(Number number) {
    Write(&number, sizeof number);
  }

 private:
  std::FILE* file_;
};

// Files that take their names only once all of them are on the disk. Batches for one folder take
// turns, across processes too.
class FileBatch {
 public:
  // Creates the folder if need be.
  explicit FileBatch(std::filesystem::path folder);
  ~FileBatch();
  FileBatch(const FileBatch&) = delete;
  FileBatch& operator=(const FileBatch&) = delete;

  // Returns the checksum of what `write` wrote.
  std::string Add(const std::string& name, FunctionRef<void(Output&)> write);
  // For a file of an earlier save that must not outlive this one.
  void Remove(const std::string& name);
  void Commit();

  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
  int folder_descriptor_;
  std::vector<std::filesystem::path> added_;
  std::vector<std::filesystem::path> removed_;
};

}  // namespace sparsefluid
