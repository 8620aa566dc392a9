#include "paddle/table/handle.h"

#include <functional>

#include "paddle/platform/fork_barrier.h"
#include "paddle/platform/stream.h"
#include "paddle/table/table.h"

namespace sparsefluid {
namespace {

Tensor KeysFor(const Table& table, Tensor keys) {
  Require(keys.dtype() == DType::kInt64 && keys.dims().rank() == 1,
          "keys must be a list of int64, not ", keys.dtype(), keys.dims());
  keys.MoveTo(table.place());
  return keys;
}

Tensor SlotsOf(const Table& table, const Tensor& keys) {
  return table.columns().SlotsOf(Items(KeysFor(table, keys)));
}

}  // namespace

template <class Use>
auto TableHandle::Reading(Use use) const {
  const std::shared_lock no_fork(ForkBarrier::Get());
  const std::shared_lock lock(table_->mutex());
  const PlaceGuard guard(table_->place());
  return use(std::as_const(*table_));
}

template <class Use>
auto TableHandle::Changing(Use use) const {
  const std::shared_lock no_fork(ForkBarrier::Get());
  const std::lock_guard turn(table_->turn());
  const std::unique_lock lock(table_->mutex());
  // It waits at its end, since the caller may then drop what it has lent us.
  const StreamGuard guard(table_->place(), StreamOn(table_->place()));
  return use(*table_);
}

TableHandle::TableHandle(std::shared_ptr<Table> table) : table_(std::move(table)) {
  Require(table_ != nullptr, "the variable holds no table");
}

int64_t TableHandle::size() const { return Reading(std::mem_fn(&Table::size)); }
int64_t TableHandle::width() const { return table_->spec().width; }
DType TableHandle::dtype() const { return table_->spec().dtype; }

TableStats TableHandle::Stats() const {
  return Reading([](const Table& table) {
    const TableCounters& so_far = table.counters();
    return TableStats{table.size(),   table.bytes(),  table.size() + so_far.evicted + so_far.erased,
                      so_far.refused, so_far.evicted, so_far.erased,
                      so_far.steps()};
  });
}

Tensor TableHandle::Present(const Tensor& keys) const {
  return Reading([&](const Table& table) {
    const Tensor slots = SlotsOf(table, keys);
    return Lists(table.place())
        .Where(kernels::IsBetween<int64_t>{Items(slots).data, 0, INT64_MAX}, 0, slots.numel());
  });
}

bool TableHandle::Contains(int64_t key) const {
  return Present(Tensor::FromVector<int64_t>({key})).numel() > 0;
}

Tensor TableHandle::LookUp(const Tensor& keys) const {
  return Reading([&](const Table& table) { return table.RowsAt(Items(SlotsOf(table, keys))); });
}

SelectedRows TableHandle::Find(const Tensor& keys) const {
  return Reading([&](const Table& table) {
    const Lists lists(table.place());
    const Tensor slots = lists.Within(SlotsOf(table, keys), 0, INT64_MAX);
    return SelectedRows{lists.Take(table.columns().keys(), slots), table.RowsAt(Items(slots)),
                        table.height()};
  });
}

void TableHandle::Assign(const Tensor& keys, const Tensor& rows) const {
  Changing([&](Table& table) {
    const Tensor placed = KeysFor(table, keys);
    const int64_t limit = table.spec().policy.max_keys;
    Require(limit == 0 || placed.numel() <= limit, "cannot assign ", placed.numel(),
            " keys to a table whose max_keys is ", limit);
    KeyedColumns(table.place()).ReplaceKeys(placed);  // Throws if a key repeats.
    table.Assign(Items(placed), rows);
    table.EvictBeyondMaxKeys();
  });
}

int64_t TableHandle::Erase(const Tensor& keys) const {
  return Changing([&](Table& table) { return table.Erase(Items(KeysFor(table, keys))); });
}

Tensor TableHandle::Keys() const { return Reading(std::mem_fn(&Table::CopyKeys)); }

Tensor TableHandle::Rows() const {
  return Reading([](const Table& table) { return table.CopyRows(); });
}

SelectedRows TableHandle::Content() const {
  return Reading([](const Table& table) {
    return SelectedRows{table.CopyKeys(), table.CopyRows(), table.height()};
  });
}

void TableHandle::ReplaceKeys(const Tensor& keys) const {
  Changing([&](Table& table) { table.ReplaceKeys(KeysFor(table, keys)); });
}

void TableHandle::ReplaceRows(const Tensor& rows) const {
  Changing([&](Table& table) { table.ReplaceRows(rows); });
}

int64_t TableHandle::height() const { return Reading(std::mem_fn(&Table::height)); }

void TableHandle::SetHeight(int64_t height) const {
  Changing([&](Table& table) { table.set_height(height); });
}

TableHandle::Chunks::Chunks(const TableHandle& table, int64_t keys_each)
    : table_(table.table_), keys_(table.Keys()), keys_each_(keys_each) {
  Require(keys_each > 0, "a chunk cannot have ", keys_each, " keys");
}

SelectedRows TableHandle::Chunks::Next() {
  SelectedRows chunk;
  while (chunk.count() == 0 && next_ < keys_.numel()) {
    const int64_t end = next_ + std::min(keys_each_, keys_.numel() - next_);
    chunk = TableHandle(table_).Find(keys_.SliceRows(next_, end));
    next_ = end;
  }
  return chunk;
}

}  // namespace sparsefluid
