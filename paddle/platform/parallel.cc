#include "paddle/platform/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <unsupported/Eigen/CXX11/ThreadPool>

#include "paddle/base/views.h"
#include "paddle/platform/cpu_quota.h"
#include "paddle/platform/flags.h"

namespace sparsefluid {
namespace {

// One loop, whose pieces go to whichever thread asks next. A worker may arrive after the loop is
// over, so the loop is shared; it then finds no piece and never touches the body.
class Loop {
 public:
  Loop(int64_t count, int64_t piece, FunctionRef<void(int64_t, int64_t)> body)
      : count_(count), piece_(piece), body_(body), unfinished_(CeilDiv(count, piece)) {}

  void Work() {
    for (int64_t begin = next_.fetch_add(piece_); begin < count_; begin = next_.fetch_add(piece_)) {
      try {
        body_(begin, std::min(count_, begin + piece_));
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
      }
      unfinished_.fetch_sub(1);
    }
  }

  // Only pieces already under way remain, so the wait is too short to sleep through.
  void Finish() {
    while (unfinished_.load() > 0) std::this_thread::yield();
    if (failed_) std::rethrow_exception(error_);
  }

 private:
  const int64_t count_;
  const int64_t piece_;
  const FunctionRef<void(int64_t, int64_t)> body_;
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> unfinished_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

struct Workers {
  std::mutex mutex;
  std::shared_ptr<Eigen::ThreadPool> pool;
};

// Never destroyed. A forked child has none of the threads, so it abandons them and starts anew.
std::shared_ptr<Eigen::ThreadPool> PoolOf(int size) {
  static Workers* workers = [] {
    pthread_atfork(nullptr, nullptr, [] { workers = new Workers; });
    return new Workers;
  }();
  const std::lock_guard lock(workers->mutex);
  if (!workers->pool || workers->pool->NumThreads() != size) {
    workers->pool = std::make_shared<Eigen::ThreadPool>(size);
  }
  return workers->pool;
}

}  // namespace

int ThreadCount() {
  if (flags::threads() > 0) return flags::threads();
  cpu_set_t allowed;
  // The mask of the main thread, so that callers pinned differently agree on one pool.
  const int cpus =
      sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  const int quota = CpuQuota();
  return quota > 0 ? std::min(cpus, quota) : cpus;
}

void ParallelFor(int64_t count, int64_t piece, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= piece) {
    if (count > 0) body(0, count);
    return;
  }
  const auto loop = std::make_shared<Loop>(count, piece, body);
  if (const int workers = ThreadCount() - 1; workers > 0) try {
      const auto pool = PoolOf(workers);
      const int64_t helpers = std::min<int64_t>(workers, CeilDiv(count, piece) - 1);
      for (int64_t i = 0; i < helpers; ++i) pool->Schedule([loop] { loop->Work(); });
    } catch (const std::exception&) {
      // With no memory for helpers, the caller does it all: a half-done loop could corrupt a table.
    }
  loop->Work();
  loop->Finish();
}

}  // namespace sparsefluid
