// One reader's position among a table's changes, for those who keep a copy of it up to date. It
// takes the table's locks, so its caller must not hold a StepLock.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "paddle/table/table.h"

namespace sparsefluid {

struct ChangedKeys {
  std::vector<int64_t> present;  // Their rows may be new or different.
  std::vector<int64_t> removed;  // They may repeat, and may have come back since.
};

class ChangeCursor {
 public:
  ChangeCursor() = default;
  ~ChangeCursor() { Close(); }
  ChangeCursor(const ChangeCursor&) = delete;
  ChangeCursor& operator=(const ChangeCursor&) = delete;

  // What has changed since the last call. It returns nothing if that is not known: the first time,
  // for another table, after a load, or while the table has too many cursors.
  std::optional<ChangedKeys> Advance(const std::shared_ptr<Table>& table);

 private:
  void Close();

  std::weak_ptr<Table> table_;
  std::optional<int> number_;
};

}  // namespace sparsefluid
