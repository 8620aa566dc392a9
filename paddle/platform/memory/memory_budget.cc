#include "paddle/platform/memory/memory_budget.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "paddle/platform/memory/spare_memory.h"

namespace sparsefluid {
namespace {

constexpr int64_t kBytesBetweenChecks = 16 << 20;

class Reservations {
 public:
  // A forked child starts with none, since another thread may have been changing them.
  static Reservations& Get() {
    static Reservations* all = [] {
      pthread_atfork(nullptr, nullptr, [] { all = new Reservations; });
      return new Reservations;
    }();
    return *all;
  }

  void Note(std::byte* old, std::byte* data, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto before = mappings_.extract(old);
    mappings_[data] = {bytes, before ? before.mapped().written : 0};
    reserved_bytes_ += bytes - (before ? before.mapped().bytes : 0);
  }

  void Forget(std::byte* data) {
    const std::lock_guard lock(mutex_);
    if (const auto gone = mappings_.extract(data)) reserved_bytes_ -= gone.mapped().bytes;
  }

  // Counting the pages takes a system call for each mapping, and a model may have thousands. So
  // they are counted only if the mappings might not fit.
  bool UnwrittenPagesFitIn(int64_t room) {
    const std::lock_guard lock(mutex_);
    if (reserved_bytes_ <= room) return true;
    for (auto& [data, mapping] : mappings_) room -= UnwrittenBytesOf(data, mapping);
    return room >= 0;
  }

 private:
  struct Mapping {
    int64_t bytes;
    int64_t written;  // The pages before this are known to be, so no check reads them again.
  };

  static int64_t UnwrittenBytesOf(std::byte* data, Mapping& mapping) {
    constexpr int64_t kPagesAtOnce = 4096;
    const int64_t page = getpagesize();
    unsigned char flags[kPagesAtOnce];
    int64_t unwritten = 0;
    for (int64_t at = mapping.written; at < mapping.bytes; at += kPagesAtOnce * page) {
      const int64_t pages = std::min(kPagesAtOnce, (mapping.bytes - at) / page);
      if (mincore(data + at, pages * page, flags) != 0) break;  // It is being moved.
      for (int64_t i = 0; i < pages; ++i) {
        if ((flags[i] & 1) == 0) unwritten += page;
        if (unwritten == 0) mapping.written += page;
      }
    }
    return unwritten;
  }

  std::mutex mutex_;
  std::map<std::byte*, Mapping> mappings_;
  int64_t reserved_bytes_ = 0;  // The sum of the mappings' sizes.
};

}  // namespace

bool CanFill(int64_t bytes, int64_t margin) {
  static std::atomic<int64_t> unchecked_bytes = 0;
  if ((unchecked_bytes += bytes) < kBytesBetweenChecks) return true;
  const bool can_fill = Reservations::Get().UnwrittenPagesFitIn(SpareMemory() - bytes - margin);
  // After a refusal, even a small request is checked.
  unchecked_bytes = can_fill ? 0 : kBytesBetweenChecks;
  return can_fill;
}

void NoteReserved(std::byte* old, std::byte* data, int64_t bytes) {
  Reservations::Get().Note(old, data, bytes);
}

void ForgetReserved(std::byte* data) { Reservations::Get().Forget(data); }

}  // namespace sparsefluid
