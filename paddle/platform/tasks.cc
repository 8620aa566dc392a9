#include "paddle/platform/tasks.h"

#include <exception>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "paddle/platform/memory/arena.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid {
namespace {

constexpr int64_t kBytesWorthAThread = PieceFor(1) / 4;
constexpr int64_t kLargestTaskInArena = 8 << 20;  // A thread keeps its arena for good.

thread_local bool is_in_task = false;

std::exception_ptr ErrorOf(FunctionRef<void(int64_t)> task, int64_t i) try {
  task(i);
  return nullptr;
} catch (...) {
  return std::current_exception();
}

std::exception_ptr RunBesideOthers(FunctionRef<void(int64_t)> task, int64_t i, bool uses_arena) {
  thread_local Arena arena;
  arena.Reset();
  const Arena::Use use(uses_arena ? &arena : nullptr);
  is_in_task = true;
  std::exception_ptr error = ErrorOf(task, i);
  is_in_task = false;
  return error;
}

}  // namespace

bool IsInTask() { return is_in_task; }

void ForEachTask(Span<const int64_t> bytes, TaskMemory memory, FunctionRef<void(int64_t)> task) {
  if (bytes.size <= 1 || is_in_task || Arena::Current() != nullptr) {
    for (int64_t i = 0; i < bytes.size; ++i) task(i);
    return;
  }
  const int64_t total = std::accumulate(bytes.begin(), bytes.end(), int64_t{0});
  const int64_t threads = total > kBytesWorthAThread ? ThreadCount() : 1;
  const auto runs_alone = [&](int64_t i) {
    return 2 * threads * bytes[i] > total && bytes[i] > 2 * threads * PieceFor(1);
  };

  // Neighbours share a piece, so that threads seldom meet in the memory between them.
  const int64_t bytes_in_piece = std::max(kBytesWorthAThread, total / (16 * threads));
  std::vector<int64_t> starts{0};
  for (int64_t i = 0, filled = 0; i < bytes.size; ++i) {
    filled += runs_alone(i) ? 0 : bytes[i];
    if (filled < bytes_in_piece && i + 1 < bytes.size) continue;
    starts.push_back(i + 1);
    filled = 0;
  }

  std::vector<std::exception_ptr> errors(bytes.size);
  ParallelFor(std::ssize(starts) - 1, 1, [&](int64_t piece, int64_t end) {
    for (int64_t i = starts[piece]; i < starts[end]; ++i) {
      if (runs_alone(i)) continue;
      errors[i] =
          RunBesideOthers(task, i, memory == TaskMemory::kArena && bytes[i] <= kLargestTaskInArena);
    }
  });
  for (int64_t i = 0; i < bytes.size; ++i) {
    if (errors[i]) std::rethrow_exception(errors[i]);
    if (runs_alone(i)) task(i);
  }
}

}  // namespace sparsefluid
