// Lets a table's own code serve a call that many tables make together on a GPU.
#pragma once

#include <utility>

#include "paddle/kernels/many_table_kernels.h"

namespace sparsefluid {

// While it lives, a table that this thread searches or updates adds its launches to `work`, and
// makes none. The table must be resident, and have no bounds, no `min_count` and no spare rows.
class Deferral {
 public:
  explicit Deferral(kernels::TableWork& work) : outer_(std::exchange(work_, &work)) {}
  Deferral(const Deferral&) = delete;
  Deferral& operator=(const Deferral&) = delete;
  ~Deferral() { work_ = outer_; }

  // Null if launches are to be made at once.
  static kernels::TableWork* Work() { return work_; }

 private:
  static inline thread_local kernels::TableWork* work_ = nullptr;
  kernels::TableWork* outer_;
};

}  // namespace sparsefluid
