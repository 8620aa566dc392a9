// The kernel's read-ahead keeps many reads in flight, so waiting for the disk needs neither
// io_uring, which containers often forbid, nor a thread for each read.
#include "paddle/table/tiers/spill_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <thread>

#include "paddle/base/error.h"
#include "paddle/base/local_path.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid {
namespace {

std::string LastError() { return std::generic_category().message(errno); }

int OpenNameless(const std::string& folder) {
  if (folder.empty()) {
    const int descriptor = memfd_create("sparsefluid-spill", MFD_CLOEXEC);
    if (descriptor < 0) Fail("cannot spill a table to the host: ", LastError());
    return descriptor;
  }
  RequireLocalPath(folder);
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  std::string path = folder + "/sparsefluid-spill-XXXXXX";
  const int descriptor = error ? -1 : mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) {
    Fail("cannot write to the spill_dir ", folder, ": ", error ? error.message() : LastError());
  }
  unlink(path.c_str());
  posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
  fcntl(descriptor, F_SETFL, O_NOATIME);
  return descriptor;
}

}  // namespace

SpillFile::SpillFile(std::string folder)
    : folder_(std::move(folder)), descriptor_(OpenNameless(folder_)), process_(getpid()) {}

SpillFile::~SpillFile() { close(descriptor_); }

void SpillFile::RequireRoomFor(int64_t bytes) const {
  const SpillFile trial(folder_);
  if (is_in_memory() || fallocate(trial.descriptor_, 0, 0, bytes) == 0) return;
  if (errno != EOPNOTSUPP && errno != EINTR) FailToWrite();
}

void SpillFile::Write(int64_t offset, Span<const std::byte> bytes) {
  RequireOwnProcess();
  for (int64_t done = 0; done < bytes.size;) {
    const ssize_t count = pwrite(descriptor_, bytes.data + done, bytes.size - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) FailToWrite();
    done += count;
  }
  bytes_written_ += bytes.size;
}

void SpillFile::Read(Span<const Extent> extents, FunctionRef<void()> meanwhile) const {
  if (extents.size == 0) return meanwhile();
  RequireOwnProcess();
  int64_t bytes = 0;
  for (const Extent& extent : extents) bytes += extent.bytes;
  constexpr int64_t kBytesLikeACall = 1024;
  const int64_t piece = PieceFor(bytes / extents.size + kBytesLikeACall);

  std::vector<char> is_read(extents.size);
  ParallelFor(piece + extents.size, piece, [&](int64_t begin, int64_t end) {
    if (begin == 0) return meanwhile();
    if (is_in_memory()) return;
    ReadCached(descriptor_, extents.Slice(begin - piece, end - piece), &is_read[begin - piece]);
    for (int64_t i = begin - piece; i < end - piece; ++i) {
      if (is_read[i] == 0) Request(extents[i]);
    }
  });
  std::vector<Extent> uncached;
  for (int64_t i = 0; i < extents.size; ++i) {
    if (is_read[i] == 0) uncached.push_back(extents[i]);
  }
  ParallelFor(std::ssize(uncached), piece, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ReadWhole(uncached[i]);
  });
  bytes_read_ += bytes;
}

// On a thread of its own, since a request waits while the disk's queue is full.
void SpillFile::ReadAhead(std::vector<Extent> extents) const {
  constexpr int kMostThreads = 32;
  if (is_in_memory() || getpid() != process_ || threads_reading_ahead_ >= kMostThreads) return;

  constexpr size_t kSamples = 32;
  std::byte ignored{};
  std::vector<Extent> samples;
  for (size_t i = 0; i < extents.size(); i += extents.size() / kSamples + 1) {
    samples.push_back({extents[i].offset, 1, &ignored});
  }
  std::vector<char> is_cached(samples.size());
  ReadCached(descriptor_, SpanOf(samples), is_cached.data());
  if (std::ranges::count(is_cached, 0) == 0) return;

  std::thread([file = shared_from_this(), extents = std::move(extents)] {
    ++file->threads_reading_ahead_;
    for (const Extent& extent : extents) file->Request(extent);
    --file->threads_reading_ahead_;
  }).detach();
}

// Where a file system cannot do this, the room is reused by later writes.
void SpillFile::Discard(Extent extent) noexcept {
  if (getpid() != process_) return;
  fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, extent.offset, extent.bytes);
}

void SpillFile::FailToRead(const std::string& reason) const {
  Fail("cannot read a table's spilled rows from ", is_in_memory() ? "the host" : folder_, ": ",
       reason, ". If that goes on, load the last checkpoint with another spill_dir");
}

void SpillFile::FailToWrite() const {
  const std::string reason = LastError();
  throw NoRoom(Str("cannot spill a table's rows to ", is_in_memory() ? "the host" : folder_, ": ",
                   reason, ". Make room there, or go on from a checkpoint with another spill_dir"));
}

void SpillFile::RequireOwnProcess() const {
  Require(getpid() == process_,
          "a forked process cannot use the rows that its parent's table has spilled. Load the "
          "table in each process");
}

void SpillFile::Request(const Extent& extent) const {
  posix_fadvise(descriptor_, extent.offset, extent.bytes, POSIX_FADV_WILLNEED);
}

void SpillFile::ReadWhole(Extent extent) const {
  while (extent.bytes > 0) {
    const ssize_t count = pread(descriptor_, extent.target, extent.bytes, extent.offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) FailToRead(count < 0 ? LastError() : "the file has been cut short");
    extent = {extent.offset + count, extent.bytes - count, extent.target + count};
  }
}

}  // namespace sparsefluid
