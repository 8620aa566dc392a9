// A reader-writer lock in which a waiting writer holds new readers back. With the standard one,
// threads that serve without a pause would keep a trainer out for ever.
//
// It also covers the CUDA work that a holder queues, which runs on after the lock is released: a
// later holder on another stream waits for that work, unless both only read.
#pragma once

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "paddle/platform/stream.h"

namespace sparsefluid {

namespace gpu {
struct Event;
}

// For std::shared_lock and std::unique_lock. A thread may not hold it twice, even to read, and must
// release it on the stream that it last queued work on.
class FairLock {
 public:
  void lock();
  bool try_lock();
  void unlock();

  void lock_shared();
  bool try_lock_shared();
  void unlock_shared();

 private:
  enum class Access { kRead, kWrite };

  // Work that holders have queued on one stream, and that may still be running.
  struct QueuedWork {
    Stream stream;
    Access access;
    std::shared_ptr<gpu::Event> end;  // Null on the default stream, which can be asked at any time.
  };

  void WaitForOtherStreams(Access access) noexcept;
  void NoteQueuedWork(Access access) noexcept;

  std::mutex turnstile_;  // Held while waiting for `mutex_`.
  std::shared_mutex mutex_;
  std::mutex queued_mutex_;
  std::vector<QueuedWork> queued_;
};

}  // namespace sparsefluid
