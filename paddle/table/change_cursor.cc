#include "paddle/table/change_cursor.h"

#include "paddle/platform/fork_barrier.h"
#include "paddle/table/contents.h"

namespace sparsefluid {

std::optional<ChangedKeys> ChangeCursor::Advance(const std::shared_ptr<Table>& table) {
  if (table_.lock() != table) Close();
  TableContents& contents = table->contents();
  const std::shared_lock no_fork(ForkBarrier::Get());
  const std::lock_guard step(contents.step_mutex);
  const std::unique_lock lock(contents.row_mutex);
  const PlaceGuard guard(table->place());
  table_ = table;
  if (!number_) number_ = contents.changes.OpenCursor();
  return number_ ? contents.changes.Advance(contents.storage.columns(), *number_) : std::nullopt;
}

void ChangeCursor::Close() {
  if (const std::shared_ptr<Table> table = table_.lock(); table && number_) {
    const std::shared_lock no_fork(ForkBarrier::Get());
    const std::unique_lock lock(table->contents().row_mutex);
    table->contents().changes.CloseCursor(*number_);
  }
  number_.reset();
}

}  // namespace sparsefluid
