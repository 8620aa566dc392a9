// Makes fork() wait for the threads that hold the library's locks. The child has none of those
// threads, so it would otherwise inherit locks that nobody releases, over half-updated weights.
#pragma once

namespace sparsefluid {

// For std::shared_lock. A thread takes it before any lock of a scope or a table, and may take it
// again while it holds it.
class ForkBarrier {
 public:
  static ForkBarrier& Get();

  void lock_shared();
  bool try_lock_shared();
  void unlock_shared();

  // Waits until no other thread holds the barrier, and keeps them out until AfterFork.
  void BeforeFork();
  void AfterFork();
  // fork() calls those two, unless the program has said that it will. Python does, since it must
  // let go of the GIL while it waits.
  void LeaveForksToCaller();

 private:
  ForkBarrier();
};

}  // namespace sparsefluid
