// One parallel loop over unequal tasks, such as one for each of a model's tables.
#pragma once

#include "paddle/base/function_ref.h"
#include "paddle/base/views.h"

namespace sparsefluid {

// Where a task's calls of Allocate find memory. An arena takes no lock, and ends with its task.
enum class TaskMemory { kLasting, kArena };

// Calls task(i) for each entry of `bytes`, which says about how much memory that task touches. A
// task that can occupy all threads by itself runs alone. The others run side by side, and each sees
// a ThreadCount() of 1. If tasks throw, the exception of the earliest one is thrown here.
void ForEachTask(Span<const int64_t> bytes, TaskMemory memory, FunctionRef<void(int64_t)> task);

// Whether this thread is running one of the tasks that run side by side.
bool IsInTask();

}  // namespace sparsefluid
