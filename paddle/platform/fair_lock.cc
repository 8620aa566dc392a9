#include "paddle/platform/fair_lock.h"

#include <glog/logging.h>

#include <algorithm>

#include "paddle/platform/gpu.h"

namespace sparsefluid {

void FairLock::lock() {
  const std::lock_guard turnstile(turnstile_);
  mutex_.lock();
  WaitForOtherStreams(Access::kWrite);
}

bool FairLock::try_lock() {
  const std::unique_lock turnstile(turnstile_, std::try_to_lock);
  if (!turnstile || !mutex_.try_lock()) return false;
  WaitForOtherStreams(Access::kWrite);
  return true;
}

void FairLock::unlock() {
  NoteQueuedWork(Access::kWrite);
  mutex_.unlock();
}

void FairLock::lock_shared() {
  const std::lock_guard turnstile(turnstile_);
  mutex_.lock_shared();
  WaitForOtherStreams(Access::kRead);
}

bool FairLock::try_lock_shared() {
  const std::unique_lock turnstile(turnstile_, std::try_to_lock);
  if (!turnstile || !mutex_.try_lock_shared()) return false;
  WaitForOtherStreams(Access::kRead);
  return true;
}

void FairLock::unlock_shared() {
  NoteQueuedWork(Access::kRead);
  mutex_.unlock_shared();
}

// These two only log, since a device that fails here also fails the holder's own next call.

void FairLock::WaitForOtherStreams(Access access) noexcept try {
  const std::lock_guard lock(queued_mutex_);
  std::erase_if(queued_, [&, own = CurrentStream()](const QueuedWork& work) {
    const bool both_read = access == Access::kRead && work.access == Access::kRead;
    if (work.stream == own || both_read) return false;
    work.end ? gpu::Wait(*work.end) : gpu::Wait(work.stream);
    return true;
  });
} catch (const std::exception& error) {
  LOG(WARNING) << error.what();
}

void FairLock::NoteQueuedWork(Access access) noexcept try {
  Stream own = CurrentStream();
  const std::lock_guard lock(queued_mutex_);
  const auto found = std::find_if(queued_.begin(), queued_.end(),
                                  [&](const QueuedWork& work) { return work.stream == own; });
  QueuedWork& work =
      found != queued_.end() ? *found : queued_.emplace_back(QueuedWork{own, access});
  work.access = std::max(work.access, access);
  if (own != nullptr) work.end = gpu::RecordEvent();
} catch (const std::exception& error) {
  LOG(WARNING) << error.what();
}

}  // namespace sparsefluid
