// Memory for a copy of a file. No file that has a name backs it, so nothing that is done to files
// can change it or make reading it a signal.
//
// The processes of one user that ask for the same `identity` get the same System V segment. That
// takes no room in /dev/shm, and the kernel frees it when the last of them ends, in whatever way.
// A small copy is private, and so is one for which the system gives no segment. One that is too
// large for memory is in a nameless file in TMPDIR, which the kernel can page out.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace sparsefluid::compact {

// Any number of threads may share one. It takes no lock, and a forked child keeps it.
class FileCopy {
 public:
  // The bytes are zeros until a holder writes them. `share_of_memory` is the most of the spare
  // memory that they may come to take.
  FileCopy(uint64_t identity, int64_t bytes, double share_of_memory);
  ~FileCopy();
  FileCopy(const FileCopy&) = delete;
  FileCopy& operator=(const FileCopy&) = delete;

  std::byte* data() const { return data_; }

  // Call it before writing those bytes. Throws if memory is short.
  void Provide(int64_t offset, int64_t bytes) const;
  // Makes the huge page that starts there one, if the system can, which speeds up lookups.
  void MakeHuge(int64_t offset) const;

 private:
  // Each returns whether it has put that kind of memory at `data_`.
  bool JoinSegment(uint64_t identity);
  bool CreateSegment(uint64_t identity);
  bool MapScratchFile();

  bool AttachSegment(int id) const;
  // The word after the caller's bytes, in which a segment has its identity.
  std::atomic<uint64_t>& tag() const;

  int64_t bytes_;
  std::byte* data_;
  bool is_on_disk_ = false;
  mutable std::atomic<int64_t> provided_ = 0;
};

}  // namespace sparsefluid::compact
