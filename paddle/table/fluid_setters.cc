#include "paddle/table/fluid_setters.h"

#include <algorithm>

namespace sparsefluid {

Tensor FluidSetters::ReplaceKeys(RowStorage& storage, const Tensor& keys) {
  const int64_t filled = std::max(storage.columns().size(), spare_until_);
  Tensor slots = storage.columns().ReplaceKeys(keys);
  storage.SetStates({});
  DropSpareRowsIfTaken(storage);
  if (filled < slots.numel()) storage.DrawRows(filled, slots.numel());
  return slots;
}

void FluidSetters::ReplaceRows(RowStorage& storage, const Tensor& rows) {
  KeyedColumns& columns = storage.columns();
  const RowFormat format = storage.spec().format();
  const Tensor encoded = format.Encode(rows, storage.place());
  const int64_t count = rows.dims()[0];
  Require(count >= columns.size(), "this table has ", columns.size(),
          " keys, but the value has only ", count, " rows; to shrink it, set its keys first");
  columns.ReserveSlots(count);
  CopyBytes(storage.place(), columns[RowStorage::kRows].data, storage.place(), encoded.raw(),
            count * format.row_bytes());
  spare_until_ = count;
  DropSpareRowsIfTaken(storage);
}

void FluidSetters::KeepSpareRows(RowStorage& storage, int64_t count,
                                 FunctionRef<void()> insert) const {
  if (spare_until_ == 0) return insert();
  const Place place = storage.place();
  const int64_t first = std::min(storage.columns().size(), spare_until_);
  const int64_t bytes = std::min(spare_until_ - first, count) * storage.spec().format().row_bytes();
  const Scratch<std::byte> spare(place, bytes);
  CopyBytes(place, spare.data(), place, storage[RowStorage::kRows].row(first), bytes);
  insert();
  CopyBytes(place, storage[RowStorage::kRows].row(first), place, spare.data(), bytes);
}

void FluidSetters::DropSpareRowsIfTaken(const RowStorage& storage) {
  if (spare_until_ > 0 && spare_until_ <= storage.columns().size()) DropSpareRows();
}

}  // namespace sparsefluid
