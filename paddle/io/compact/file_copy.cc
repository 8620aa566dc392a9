#include "paddle/io/compact/file_copy.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "paddle/base/error.h"
#include "paddle/base/views.h"
#include "paddle/io/file.h"
#include "paddle/platform/memory/host_pages.h"
#include "paddle/platform/memory/spare_memory.h"

namespace sparsefluid::compact {
namespace {

constexpr int64_t kLeastBytesToShare = 256 << 10;  // A host has only 4,096 segments by default.
constexpr int64_t kBytesBetweenLooksAtMemory = 8 << 20;
constexpr int kOwnerOnly = 0600;
// Advice that older headers lack. A kernel that lacks it too answers EINVAL.
constexpr int kPopulateWrite = 23, kCollapse = 25;

bool IsOwnSegment(const shmid_ds& status, int64_t bytes) {
  return status.shm_perm.cuid == geteuid() && (status.shm_perm.mode & 0777) == kOwnerOnly &&
         status.shm_segsz == static_cast<size_t>(bytes);
}

// Puts private zeros there, in place of whatever was.
bool MapZerosAt(std::byte* address, int64_t bytes) {
  return mmap(address, bytes, PROT_READ | PROT_WRITE,
              MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

// Addresses with no memory. Those of a large copy start on a huge page.
std::byte* ReserveAddresses(int64_t bytes) {
  const int64_t alignment = bytes < kHugePageBytes ? getpagesize() : kHugePageBytes;
  void* const mapped =
      mmap(nullptr, bytes + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) Fail("there is no memory for it: ", std::strerror(errno));
  const auto address = reinterpret_cast<intptr_t>(mapped);
  const int64_t lead = RoundUp(address, alignment) - address;
  std::byte* const start = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + bytes, alignment - lead);
  return start;
}

}  // namespace

FileCopy::FileCopy(uint64_t identity, int64_t bytes, double share_of_memory)
    : bytes_(RoundUp(bytes + int64_t{sizeof identity}, getpagesize())),
      data_(ReserveAddresses(bytes_)) {
  identity |= 1;  // A new segment's tag is 0.
  if (bytes_ >= kLeastBytesToShare) {
    if (JoinSegment(identity)) return;
    const bool fits =
        bytes_ < kBytesBetweenLooksAtMemory ||
        static_cast<double>(bytes_) < share_of_memory * static_cast<double>(SpareMemory());
    is_on_disk_ = !fits && MapScratchFile();
    if (is_on_disk_ || CreateSegment(identity)) return;
  }
  if (MapZerosAt(data_, bytes_)) return;
  const int problem = errno;
  munmap(data_, bytes_);
  Fail("there is no memory for it: ", std::strerror(problem));
}

FileCopy::~FileCopy() { munmap(data_, bytes_); }  // That detaches a segment too.

std::atomic<uint64_t>& FileCopy::tag() const {
  return *reinterpret_cast<std::atomic<uint64_t>*>(data_ + bytes_ - sizeof(uint64_t));
}

bool FileCopy::AttachSegment(int id) const { return shmat(id, data_, SHM_REMAP) == data_; }

// A segment that is marked for removal has no key, but Linux still lists it and attaches it.
bool FileCopy::JoinSegment(uint64_t identity) {
  shm_info usage{};
  const int last = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&usage));
  for (int index = 0; index <= last; ++index) {
    shmid_ds status{};
    const int id = shmctl(index, SHM_STAT, &status);
    if (id < 0 || !IsOwnSegment(status, bytes_) || (status.shm_perm.mode & SHM_DEST) == 0) continue;
    if (AttachSegment(id) && tag() == identity) return true;
  }
  return false;
}

// Processes that start together meet at the key. One that comes after the key has gone, but had
// looked before, finds the segment by looking again, since it is tagged before it loses its key.
bool FileCopy::CreateSegment(uint64_t identity) {
  const auto key = static_cast<key_t>(identity >> 33 | 1);
  const int id = shmget(key, bytes_, IPC_CREAT | SHM_NORESERVE | kOwnerOnly);
  shmid_ds status{};
  if (id < 0 || shmctl(id, IPC_STAT, &status) != 0 || !IsOwnSegment(status, bytes_)) return false;
  bool has_segment = JoinSegment(identity);
  if (uint64_t found = 0; !has_segment && AttachSegment(id)) {
    has_segment = tag().compare_exchange_strong(found, identity) || found == identity;
  }
  shmctl(id, IPC_RMID, nullptr);
  return has_segment;
}

// All its room is taken now, since a mapping meets a full disk as a signal.
bool FileCopy::MapScratchFile() {
  std::error_code problem;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(problem);
  rlimit largest{};  // Passing it is a signal too.
  if (problem || getrlimit(RLIMIT_FSIZE, &largest) != 0 ||
      largest.rlim_cur < static_cast<rlim_t>(bytes_)) {
    return false;
  }
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, kOwnerOnly);
  if (descriptor < 0) return false;
  const File file(descriptor);
  struct statfs system {};
  return fstatfs(descriptor, &system) == 0 && system.f_type != TMPFS_MAGIC &&
         fallocate(descriptor, 0, 0, bytes_) == 0 &&
         mmap(data_, bytes_, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_SHARED, descriptor, 0) !=
             MAP_FAILED &&
         madvise(data_, bytes_, MADV_RANDOM) == 0;
}

void FileCopy::Provide(int64_t offset, int64_t bytes) const {
  if (!is_on_disk_ && (provided_ += bytes) >= kBytesBetweenLooksAtMemory) {
    if (SpareMemory() < 4 * kBytesBetweenLooksAtMemory) {
      FailAs(ErrorKind::kOutOfMemory, "out of memory");
    }
    provided_ = 0;
  }
  // Where touching the pages would be a signal, this is an error.
  const int64_t lead = offset % getpagesize();
  const bool has_failed = madvise(data_ + offset - lead, lead + bytes, kPopulateWrite) != 0;
  if (has_failed && (errno == ENOMEM || errno == EFAULT)) {
    FailAs(ErrorKind::kOutOfMemory, "out of memory");
  }
}

void FileCopy::MakeHuge(int64_t offset) const {
  if (!is_on_disk_ && offset + kHugePageBytes <= bytes_) {
    madvise(data_ + offset, kHugePageBytes, kCollapse);
  }
}

}  // namespace sparsefluid::compact
