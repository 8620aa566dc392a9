// The CPU's stable radix sort of rows by id. It moves their addresses, never their values.
#pragma once

#include <vector>

#include "paddle/kernels/math/bags.h"
#include "paddle/platform/memory/allocator.h"

namespace sparsefluid::kernels::cpu {

struct RowList {
  Span<const int64_t> ids;
  const std::byte* first_row;
  int64_t row_bytes;
  Bags bags;  // If pooled, the ids of a bag share one row.
};

struct Entry {
  int64_t id;
  const void* row;
};

// Sorted entries, cut into groups that threads can take apart: no id is in two groups.
class SortedRows {
 public:
  explicit SortedRows(const std::vector<RowList>& lists);

  int64_t group_count() const { return std::ssize(starts_) - 1; }
  Span<Entry> group(int64_t i) const { return entries_.span().Slice(starts_[i], starts_[i + 1]); }

 private:
  Scratch<Entry> entries_;
  std::vector<int64_t> starts_;
};

}  // namespace sparsefluid::kernels::cpu
