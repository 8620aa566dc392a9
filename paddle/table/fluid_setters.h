// Fluid replaces a SelectedRows in two calls, one for its keys and one for its rows, in either
// order. This lets a table take those calls.
#pragma once

#include "paddle/table/row_storage.h"

namespace sparsefluid {

// Rows stay in their slots, and spare ones wait there for the next keys, whether those are set or
// looked up. Not synchronized. The storage must be resident.
class FluidSetters {
 public:
  // Returns the slots. It drops the optimizer state, which described the old keys. A key beyond the
  // rows gets a new one. Throws if a key repeats.
  Tensor ReplaceKeys(RowStorage& storage, const Tensor& keys);
  // Throws if there are fewer rows than keys.
  void ReplaceRows(RowStorage& storage, const Tensor& rows);

  bool has_spare_rows() const { return spare_until_ > 0; }
  // Calls `insert`, which adds up to `count` keys, and gives those the spare rows, in order.
  void KeepSpareRows(RowStorage& storage, int64_t count, FunctionRef<void()> insert) const;
  // Spares later insertions that work, once no step can give back the keys that took the rows.
  void DropSpareRowsIfTaken(const RowStorage& storage);
  // Needed once keys have been removed or rows have moved, which overwrites the spare rows.
  void DropSpareRows() { spare_until_ = 0; }

 private:
  int64_t spare_until_ = 0;  // Slots before this hold rows from ReplaceRows, even without a key.
};

}  // namespace sparsefluid
