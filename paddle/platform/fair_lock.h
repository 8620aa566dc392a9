// A reader-writer lock in which a waiting writer holds new readers back. With the standard one,
// threads that serve without a pause would keep a trainer out for ever.
#pragma once

#include <mutex>
#include <shared_mutex>

namespace sparsefluid {

// For std::shared_lock and std::unique_lock. A thread may not hold it twice, even to read.
class FairLock {
 public:
  void lock() {
    const std::lock_guard at_the_door(door_);
    room_.lock();
  }
  void lock_shared() {
    const std::lock_guard at_the_door(door_);
    room_.lock_shared();
  }
  void unlock() { room_.unlock(); }
  void unlock_shared() { room_.unlock_shared(); }

 private:
  std::mutex door_;
  std::shared_mutex room_;
};

}  // namespace sparsefluid
