#include "paddle/platform/fork_barrier.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace sparsefluid {
namespace {

constexpr int kForking = 1 << 30;

std::atomic<int> state = 0;  // The number of threads that hold the barrier, and perhaps kForking.
std::atomic<bool> follows_forks = true;
thread_local int depth = 0;

// Forks are rare, and unlike a condition variable, polling leaves nothing stale in the child.
void Nap() { std::this_thread::sleep_for(std::chrono::microseconds(100)); }

}  // namespace

ForkBarrier::ForkBarrier() {
  const auto before = [] {
    if (follows_forks) Get().BeforeFork();
  };
  const auto after = [] {
    if (follows_forks) Get().AfterFork();
  };
  pthread_atfork(before, after, after);
}

ForkBarrier& ForkBarrier::Get() {
  static ForkBarrier barrier;
  return barrier;
}

void ForkBarrier::lock_shared() {
  while (!try_lock_shared()) Nap();
}

bool ForkBarrier::try_lock_shared() {
  if (depth == 0) {
    int seen = state;
    do {
      if ((seen & kForking) != 0) return false;
    } while (!state.compare_exchange_weak(seen, seen + 1));
  }
  ++depth;
  return true;
}

void ForkBarrier::unlock_shared() {
  if (--depth == 0) --state;
}

void ForkBarrier::BeforeFork() {
  while ((state.fetch_or(kForking) & kForking) != 0) Nap();
  while (state != kForking + (depth > 0 ? 1 : 0)) Nap();
  ++depth;  // So that the program's own fork handlers can use the library.
}

void ForkBarrier::AfterFork() {
  --depth;
  state &= ~kForking;
}

void ForkBarrier::LeaveForksToCaller() { follows_forks = false; }

}  // namespace sparsefluid
