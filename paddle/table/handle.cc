#include "paddle/table/handle.h"

#include <functional>

#include "paddle/platform/fork_barrier.h"
#include "paddle/platform/stream.h"
#include "paddle/table/contents.h"
#include "paddle/table/table.h"

namespace sparsefluid {
namespace {

Tensor KeysFor(const TableContents& table, Tensor keys) {
  Require(keys.dtype() == DType::kInt64 && keys.dims().rank() == 1,
          "keys must be a list of int64, not ", keys.dtype(), keys.dims());
  keys.MoveTo(table.place());
  return keys;
}

Tensor SlotsOf(const TableContents& table, const Tensor& keys) {
  return table.storage.columns().SlotsOf(Items(KeysFor(table, keys)));
}

Tensor KeysOf(const TableContents& table) { return table.storage.CopyKeys(0, table.size()); }
Tensor RowsOf(const TableContents& table) { return table.storage.rows().Copy(0, table.size()); }

}  // namespace

template <class Use>
auto TableHandle::Reading(Use use) const {
  const std::shared_lock no_fork(ForkBarrier::Get());
  const std::shared_lock lock(table_->contents().row_mutex);
  const PlaceGuard guard(table_->place());
  return use(std::as_const(table_->contents()));
}

template <class Use>
auto TableHandle::Changing(Use use) const {
  const std::shared_lock no_fork(ForkBarrier::Get());
  const std::lock_guard step(table_->contents().step_mutex);
  const std::unique_lock lock(table_->contents().row_mutex);
  // It waits at its end, since the caller may then drop what it has lent us.
  const StreamGuard guard(table_->place(), StreamOn(table_->place()));
  return use(table_->contents());
}

TableHandle::TableHandle(std::shared_ptr<Table> table) : table_(std::move(table)) {
  Require(table_ != nullptr, "the variable holds no table");
}

int64_t TableHandle::size() const { return Reading(std::mem_fn(&TableContents::size)); }
int64_t TableHandle::width() const { return table_->spec().width; }
DType TableHandle::dtype() const { return table_->spec().dtype; }

TableStats TableHandle::Stats() const {
  return Reading([](const TableContents& table) {
    const TableCounters& so_far = table.counters;
    return TableStats{table.size(),   table.bytes(),  table.size() + so_far.evicted + so_far.erased,
                      so_far.refused, so_far.evicted, so_far.erased,
                      so_far.steps()};
  });
}

Tensor TableHandle::Present(const Tensor& keys) const {
  return Reading([&](const TableContents& table) {
    const Tensor slots = SlotsOf(table, keys);
    return IndexLists(table.place())
        .Where(kernels::IsBetween<int64_t>{Items(slots).data, 0, INT64_MAX}, 0, slots.numel());
  });
}

bool TableHandle::Contains(int64_t key) const {
  return Present(Tensor::FromVector<int64_t>({key})).numel() > 0;
}

Tensor TableHandle::LookUp(const Tensor& keys) const {
  return Reading([&](const TableContents& table) {
    return table.storage.rows().Gather(Items(SlotsOf(table, keys)));
  });
}

SelectedRows TableHandle::Find(const Tensor& keys) const {
  return Reading([&](const TableContents& table) {
    const IndexLists lists(table.place());
    const Tensor slots = lists.Within(SlotsOf(table, keys), 0, INT64_MAX);
    return SelectedRows{lists.Take(table.storage.columns().keys(), slots),
                        table.storage.rows().Gather(Items(slots)), table.height};
  });
}

void TableHandle::Assign(const Tensor& keys, const Tensor& rows) const {
  Changing([&](TableContents& table) {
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
  return Changing([&](TableContents& table) { return table.Erase(Items(KeysFor(table, keys))); });
}

Tensor TableHandle::Keys() const { return Reading(KeysOf); }

Tensor TableHandle::Rows() const { return Reading(RowsOf); }

SelectedRows TableHandle::Content() const {
  return Reading([](const TableContents& table) {
    return SelectedRows{KeysOf(table), RowsOf(table), table.height};
  });
}

void TableHandle::ReplaceKeys(const Tensor& keys) const {
  Changing([&](TableContents& table) { table.ReplaceKeys(KeysFor(table, keys)); });
}

void TableHandle::ReplaceRows(const Tensor& rows) const {
  Changing([&](TableContents& table) { table.ReplaceRows(rows); });
}

int64_t TableHandle::height() const { return table_->height(); }

void TableHandle::SetHeight(int64_t height) const {
  Changing([&](TableContents& table) { table.height = height; });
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
