// What has changed in a table: a mark for each slot, and lists of the keys that have gone. Each
// reader has a position of its own: checkpoints, for the incremental ones, and a few cursors.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "paddle/table/change_cursor.h"
#include "paddle/table/keyed_columns.h"

namespace sparsefluid {

// Not synchronized. Every call takes the same table's columns.
class ChangeLog {
 public:
  // Takes the memory for the marks, so that MarkSaved cannot fail.
  static void Reserve(KeyedColumns& columns);

  // By slot. Null while no reader's changes are tracked.
  kernels::Change* marks(const KeyedColumns& columns) const;
  int64_t bytes() const;

  // Removes the slots, and logs their keys. If it throws, it has done neither.
  void Remove(KeyedColumns& columns, const Tensor& slots);
  // For a change that marks cannot express. Every reader must then start from the whole table.
  void StopTracking();

  // The checkpoint that its changes count from. Empty while they are not tracked.
  const std::string& baseline() const { return baseline_; }
  // Those that the baseline has.
  const std::vector<int64_t>& removed_keys() const { return removed_keys_; }
  // Requires Reserve.
  void MarkSaved(const KeyedColumns& columns, const std::string& checkpoint);

  // Returns nothing if all cursors are in use.
  std::optional<int> OpenCursor();
  void CloseCursor(int cursor) { cursors_[cursor] = {}; }
  // The changes since its last call, or nothing if they are not known.
  std::optional<ChangedKeys> Advance(KeyedColumns& columns, int cursor);

 private:
  struct Cursor {
    bool is_open = false, is_tracked = false;
    std::vector<int64_t> removed_keys = {};
  };

  bool tracks_a_cursor() const;

  std::string baseline_;
  std::vector<int64_t> removed_keys_;
  std::array<Cursor, 6> cursors_;  // The other bits of a mark.
};

}  // namespace sparsefluid
