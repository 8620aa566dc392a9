// What has changed in a table since its latest checkpoint, which is what an incremental one holds:
// a mark for each slot, and a list of the keys that have gone.
#pragma once

#include <string>
#include <vector>

#include "paddle/table/keyed_columns.h"

namespace sparsefluid {

// Not synchronized. Every call takes the same table's columns.
class ChangeLog {
 public:
  // Takes the memory for the marks, so that MarkSaved cannot fail.
  static void Reserve(KeyedColumns& columns);

  // The checkpoint that changes count from. Empty while they are not tracked.
  const std::string& baseline() const { return baseline_; }
  // By slot. Null while changes are not tracked.
  kernels::Change* marks(const KeyedColumns& columns) const;
  const std::vector<int64_t>& removed_keys() const { return removed_keys_; }
  int64_t bytes() const { return std::ssize(removed_keys_) * int64_t{sizeof(int64_t)}; }

  // Removes the slots, and logs those of their keys that the baseline has. If it throws, it has
  // done neither.
  void Remove(KeyedColumns& columns, const Tensor& slots);

  // Requires Reserve.
  void MarkSaved(const KeyedColumns& columns, const std::string& checkpoint);
  // For a change that an incremental checkpoint could not express. The next one will be full.
  void StopTracking() { *this = {}; }

 private:
  std::string baseline_;
  std::vector<int64_t> removed_keys_;
};

}  // namespace sparsefluid
