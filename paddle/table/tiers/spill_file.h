// The file behind a tiered table. It has no name, so it is gone when its process ends, in any way.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "paddle/base/error.h"
#include "paddle/base/function_ref.h"
#include "paddle/base/views.h"
#include "paddle/table/tiers/cached_reads.h"

namespace sparsefluid {

// Rows do not fit under a memory limit, or could not be spilled.
class NoRoom final : public Error {
 public:
  using Error::Error;
};

// Any number of threads may read at once. Calls throw in a forked child, since its parent goes on
// changing the file.
class SpillFile : public std::enable_shared_from_this<SpillFile> {
 public:
  using Extent = FileExtent;

  // It creates the folder if need be. With none, the file is in the host's memory.
  explicit SpillFile(std::string folder);
  ~SpillFile();
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;

  // Throws unless the file system has that much room now.
  void RequireRoomFor(int64_t bytes) const;
  void Write(int64_t offset, Span<const std::byte> bytes);
  // Asks the disk for all of the extents before it waits for any. One of the threads that share the
  // work calls `meanwhile`, which may write elsewhere in the file.
  void Read(Span<const Extent> extents, FunctionRef<void()> meanwhile) const;
  // Has the system read them into its page cache, and returns at once.
  void ReadAhead(std::vector<Extent> extents) const;
  // Gives that part's room back to the file system.
  void Discard(Extent extent) noexcept;

  int64_t bytes_read() const { return bytes_read_; }
  int64_t bytes_written() const { return bytes_written_; }
  [[noreturn]] void FailToRead(const std::string& reason) const;

 private:
  bool is_in_memory() const { return folder_.empty(); }
  [[noreturn]] void FailToWrite() const;
  void RequireOwnProcess() const;
  void Request(const Extent& extent) const;
  void ReadWhole(Extent extent) const;

  std::string folder_;
  int descriptor_;
  pid_t process_;
  mutable std::atomic<int64_t> bytes_read_ = 0;
  int64_t bytes_written_ = 0;
  mutable std::atomic<int> threads_reading_ahead_ = 0;
};

}  // namespace sparsefluid
