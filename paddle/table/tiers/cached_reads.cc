#include "paddle/table/tiers/cached_reads.h"

#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <optional>

namespace sparsefluid {
namespace {

// One thread's io_uring. Nothing is in flight between calls.
class ReadRing {
 public:
  static constexpr int64_t kEntries = 128;

  ReadRing() : descriptor_(static_cast<int>(syscall(SYS_io_uring_setup, kEntries, &layout_))) {
    // That feature came with IORING_OP_READ, and after the two queues shared a mapping.
    if (descriptor_ < 0 || (layout_.features & IORING_FEAT_RW_CUR_POS) == 0) return;
    const size_t submissions = layout_.sq_off.array + layout_.sq_entries * sizeof(uint32_t);
    const size_t completions = layout_.cq_off.cqes + layout_.cq_entries * sizeof(io_uring_cqe);
    queues_ = Map(IORING_OFF_SQ_RING, std::max(submissions, completions));
    entries_ = Map(IORING_OFF_SQES, layout_.sq_entries * sizeof(io_uring_sqe));
    is_usable_ = queues_.data != nullptr && entries_.data != nullptr;
  }
  ~ReadRing() {
    for (const Span<std::byte> mapped : {queues_, entries_}) {
      if (mapped.data != nullptr) munmap(mapped.data, mapped.size);
    }
    // A forked child may have closed the descriptor, and reused its number.
    if (descriptor_ >= 0 && is_ours()) close(descriptor_);
  }
  ReadRing(const ReadRing&) = delete;
  ReadRing& operator=(const ReadRing&) = delete;

  // False in a forked child, which would share the queues with its parent.
  bool is_ours() const { return getpid() == process_; }
  bool is_usable() const { return is_usable_; }

  // Takes at most kEntries, and returns how many of the first ones the kernel has tried.
  int64_t Read(int file, Span<const FileExtent> extents, char* is_read) {
    const uint32_t tail = *At<uint32_t>(layout_.sq_off.tail);
    for (uint32_t i = 0; i < extents.size; ++i) {
      io_uring_sqe& entry = reinterpret_cast<io_uring_sqe*>(entries_.data)[i] = {};
      entry.opcode = IORING_OP_READ;
      entry.fd = file;
      entry.off = extents[i].offset;
      entry.addr = reinterpret_cast<uintptr_t>(extents[i].target);
      entry.len = extents[i].bytes;
      entry.rw_flags = RWF_NOWAIT;
      entry.user_data = i;
      At<uint32_t>(layout_.sq_off.array)[(tail + i) % layout_.sq_entries] = i;
    }
    Counter(layout_.sq_off.tail).store(tail + extents.size, std::memory_order_release);
    const int64_t tried = std::max<int64_t>(Enter(extents.size, 0), 0);
    is_usable_ = tried == extents.size;  // The others stay queued, and must never start.

    const uint32_t head = *At<uint32_t>(layout_.cq_off.head);
    while (Counter(layout_.cq_off.tail).load(std::memory_order_acquire) - head < tried) {
      Enter(0, tried);
    }
    for (uint32_t i = 0; i < tried; ++i) {
      const io_uring_cqe& done =
          At<io_uring_cqe>(layout_.cq_off.cqes)[(head + i) % layout_.cq_entries];
      const auto number = static_cast<int64_t>(done.user_data);
      is_read[number] = static_cast<char>(done.res == extents[number].bytes);
    }
    Counter(layout_.cq_off.head).store(head + tried, std::memory_order_release);
    return tried;
  }

 private:
  Span<std::byte> Map(off_t offset, size_t bytes) const {
    void* const at = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, offset);
    if (at == MAP_FAILED) return {};
    return {static_cast<std::byte*>(at), static_cast<int64_t>(bytes)};
  }
  template <class T>
  T* At(uint32_t offset) const {
    return reinterpret_cast<T*>(queues_.data + offset);
  }
  std::atomic_ref<uint32_t> Counter(uint32_t offset) const {
    return std::atomic_ref(*At<uint32_t>(offset));
  }
  int64_t Enter(int64_t to_start, int64_t to_await) const {
    return syscall(SYS_io_uring_enter, descriptor_, to_start, to_await,
                   to_await > 0 ? IORING_ENTER_GETEVENTS : 0, nullptr, 0);
  }

  io_uring_params layout_{};
  int descriptor_;
  pid_t process_ = getpid();
  Span<std::byte> queues_, entries_;
  bool is_usable_ = false;
};

// Returns how many of the first extents it has tried.
int64_t ReadThroughRing(int descriptor, Span<const FileExtent> extents, char* is_read) {
  thread_local std::optional<ReadRing> ring;
  if (!ring || !ring->is_ours()) ring.emplace();
  int64_t tried = 0;
  while (ring->is_usable() && tried < extents.size) {
    const int64_t end = std::min(tried + ReadRing::kEntries, extents.size);
    tried += ring->Read(descriptor, extents.Slice(tried, end), is_read + tried);
  }
  return tried;
}

}  // namespace

void ReadCached(int descriptor, Span<const FileExtent> extents, char* is_read) noexcept {
  constexpr int64_t kFewestForARing = 4;
  int64_t i = extents.size >= kFewestForARing ? ReadThroughRing(descriptor, extents, is_read) : 0;
  for (; i < extents.size; ++i) {
    const iovec target{extents[i].target, static_cast<size_t>(extents[i].bytes)};
    is_read[i] = static_cast<char>(preadv2(descriptor, &target, 1, extents[i].offset, RWF_NOWAIT) ==
                                   extents[i].bytes);
  }
}

}  // namespace sparsefluid
