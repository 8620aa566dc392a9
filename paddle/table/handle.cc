#include "paddle/table/handle.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "paddle/platform/fork_barrier.h"
#include "paddle/platform/stream.h"
#include "paddle/table/contents.h"
#include "paddle/table/table.h"

namespace sparsefluid {
namespace {

Tensor KeysOn(Place place, Tensor keys) {
  Require(keys.dtype() == DType::kInt64 && keys.dims().rank() == 1,
          "keys must be a list of int64, not ", keys.dtype(), keys.dims());
  keys.MoveTo(place);
  return keys;
}

Tensor KeysFor(const TableContents& table, const Tensor& keys) {
  return KeysOn(table.index_place(), keys);
}

// Unlike a lookup in a Table, one in any other store leaves no trace, so a handle may use it.
bool IsMapped(const Store& store) { return dynamic_cast<const Table*>(&store) == nullptr; }

Tensor PositionsOfFound(const Tensor& slots) {
  const kernels::IsBetween<int64_t> is_found{Items(slots).data, 0, INT64_MAX};
  return IndexLists(slots.place()).Where(is_found, 0, slots.numel());
}

void RequireDistinct(const Tensor& keys) {
  const IndexLists lists(keys.place());
  const Tensor numbers = lists.New(keys.numel()), distinct = lists.New(keys.numel());
  if (lists->NumberDistinct(Items(keys), {}, numbers.data<int64_t>(), distinct.data<int64_t>()) <
      keys.numel()) {
    KeyedColumns(keys.place()).ReplaceKeys(keys);  // Its error names the first repeat.
  }
}

// So that the ranks of a job can tell whether they assigned the same keys, in any order.
void NoteAssigned(TableContents& table, const Tensor& keys) {
  uint64_t sum = table.assigned_keys.value_or(0);
  for (const int64_t key : keys.ToVector<int64_t>()) sum += PartitionHash(key);
  table.assigned_keys = sum;
}

Tensor SlotsOf(const TableContents& table, const Tensor& keys) {
  return table.storage.columns().SlotsOf(Items(KeysFor(table, keys)));
}

Tensor KeysOf(const TableContents& table) { return table.storage.CopyKeys(0, table.size()); }

Tensor OnItsPlace(const TableContents& table, Tensor result) {
  result.MoveTo(table.place());
  return result;
}

void RequireRoomForRowsOf(const TableContents& table) {
  table.RequireRoomForAll(table.spec().decoded_row_bytes(), "Read it with chunks()");
}

Tensor RowsOf(const TableContents& table) {
  RequireRoomForRowsOf(table);
  return OnItsPlace(table, table.storage.Copy(RowStorage::kRows, 0, table.size()));
}

Tensor RowsAt(const TableContents& table, const Tensor& slots) {
  return OnItsPlace(table, table.storage.Gather(RowStorage::kRows, Items(slots)));
}

Tensor NumbersOf(const TableContents& table, std::string_view column, const Tensor& keys) {
  const Tensor slots = SlotsOf(table, keys);
  Tensor numbers = IndexLists(slots.place()).New(slots.numel());
  kernels::BackendFor(slots.place())
      .rows->Gather(table.storage.columns()[column], Items(slots), numbers.raw_rows());
  return numbers;
}

}  // namespace

template <class Use>
auto TableHandle::Reading(Use use) const {
  const TableContents& table = Table::Of(store_)->contents();
  const std::shared_lock no_fork(ForkBarrier::Get());
  const std::shared_lock lock(table.row_mutex);
  const PlaceGuard guard(table.place());
  return use(table);
}

template <class Use>
auto TableHandle::Changing(Use use) const {
  TableContents& table = Table::Of(store_)->contents();
  const std::shared_lock no_fork(ForkBarrier::Get());
  const std::lock_guard step(table.step_mutex);
  const std::unique_lock lock(table.row_mutex);
  // It waits at its end, since the caller may then drop what it has lent us.
  const StreamGuard guard(table.place(), StreamOn(table.place()));
  return use(table);
}

TableHandle::TableHandle(std::shared_ptr<Table> table)
    : TableHandle(std::shared_ptr<Store>(std::move(table))) {}

TableHandle::TableHandle(std::shared_ptr<Store> store) : store_(std::move(store)) {
  Require(store_ != nullptr, "the variable holds no table");
}

int64_t TableHandle::size() const {
  return IsMapped(*store_) ? store_->size() : Reading(std::mem_fn(&TableContents::size));
}

int64_t TableHandle::width() const { return store_->spec().width; }
DType TableHandle::dtype() const { return store_->spec().dtype; }

TableStats TableHandle::Stats() const {
  return Reading([](const TableContents& table) {
    const TableCounters& so_far = table.counters;
    return TableStats{table.size(),   table.bytes(),  table.size() + so_far.evicted + so_far.erased,
                      so_far.refused, so_far.evicted, so_far.erased,
                      so_far.steps()};
  });
}

CacheStats TableHandle::Cache() const {
  return Reading([](const TableContents& table) {
    const RowCache* const cache = table.storage.cache();
    if (cache == nullptr) return CacheStats{.hits = table.ids_looked_up, .resident = table.size()};
    const int64_t resident = cache->frames().taken();
    return CacheStats{std::max<int64_t>(table.ids_looked_up - cache->misses(), 0),
                      cache->misses(),
                      resident,
                      table.size() - resident,
                      cache->log().file().bytes_read(),
                      cache->log().file().bytes_written(),
                      cache->log().bytes()};
  });
}

Tensor TableHandle::Present(const Tensor& keys) const {
  if (IsMapped(*store_)) {
    const PlaceGuard guard(store_->place());
    return PositionsOfFound(store_->Find(Items(KeysOn(store_->place(), keys)), {}).slots());
  }
  return Reading([&](const TableContents& table) {
    return OnItsPlace(table, PositionsOfFound(SlotsOf(table, keys)));
  });
}

bool TableHandle::Contains(int64_t key) const {
  return Present(Tensor::FromVector<int64_t>({key})).numel() > 0;
}

Tensor TableHandle::LookUp(const Tensor& keys) const {
  if (IsMapped(*store_)) {
    const PlaceGuard guard(store_->place());
    const PinnedRows found = store_->Find(Items(KeysOn(store_->place(), keys)), {});
    return found.rows().Gather(Items(found.positions()));
  }
  return Reading([&](const TableContents& table) { return RowsAt(table, SlotsOf(table, keys)); });
}

SelectedRows TableHandle::Find(const Tensor& keys) const {
  return Reading([&](const TableContents& table) {
    const IndexLists lists(table.index_place());
    const Tensor slots = lists.Within(SlotsOf(table, keys), 0, INT64_MAX);
    return SelectedRows{OnItsPlace(table, lists.Take(table.storage.columns().keys(), slots)),
                        RowsAt(table, slots), table.height};
  });
}

Tensor TableHandle::Counts(const Tensor& keys) const {
  Require(store_->spec().policy.keeps_counts(),
          R"(this table keeps no counts; make it with eviction="lfu", which needs no max_keys)");
  return Reading([&](const TableContents& table) {
    return OnItsPlace(table, NumbersOf(table, EvictionQueue::kCount, keys));
  });
}

Tensor TableHandle::LastUses(const Tensor& keys) const {
  Require(store_->spec().policy.keeps_times(),
          R"(this table keeps no last uses; make it with ttl_steps, max_keys or eviction="lfu")");
  return Reading([&](const TableContents& table) {
    const Tensor times = NumbersOf(table, EvictionQueue::kLastUse, keys).CopyTo(CPUPlace());
    for (int64_t& time : times.span<int64_t>()) time >>= TableCounters::kUseBits;
    return OnItsPlace(table, times);
  });
}

void TableHandle::Prefetch(const Tensor& keys) const {
  Reading([&](const TableContents& table) {
    if (!table.is_tiered()) return;
    table.storage.cache()->ReadAhead(table.storage.columns(), Items(SlotsOf(table, keys)));
  });
}

void TableHandle::Assign(const Tensor& keys, const Tensor& rows) const {
  Changing([&](TableContents& table) {
    const Tensor placed = KeysFor(table, keys);
    const int64_t limit = table.spec().policy.max_keys;
    Require(limit == 0 || placed.numel() <= limit, "cannot assign ", placed.numel(),
            " keys to a table whose max_keys is ", limit);
    RequireDistinct(placed);
    table.spec().format().RequireFinite(rows);
    table.Assign(placed, rows);
    NoteAssigned(table, keys);
    table.EvictBeyondMaxKeys();
  });
}

int64_t TableHandle::Erase(const Tensor& keys) const {
  return Changing([&](TableContents& table) { return table.Erase(KeysFor(table, keys)); });
}

void TableHandle::TakeBackStep() const {
  Changing([](TableContents& table) { table.TakeBackRunsFrom(0); });
}

void TableHandle::ForgetWaiting() const { Changing(std::mem_fn(&TableContents::ForgetWaiting)); }

void TableHandle::DropOptimizerState() const { Changing(std::mem_fn(&TableContents::DropStates)); }

void TableHandle::EmptyCache() const {
  Changing([](TableContents& table) { table.storage.EmptyCache(); });
}

Tensor TableHandle::Keys() const { return Reading(KeysOf); }

void TableHandle::RequireRoomForRows() const { Reading(RequireRoomForRowsOf); }

Tensor TableHandle::Rows() const { return Reading(RowsOf); }

SelectedRows TableHandle::Content() const {
  return Reading([](const TableContents& table) {
    return SelectedRows{OnItsPlace(table, KeysOf(table)), RowsOf(table), table.height};
  });
}

void TableHandle::ReplaceKeys(const Tensor& keys) const {
  Changing([&](TableContents& table) {
    table.ReplaceKeys(KeysFor(table, keys));
    NoteAssigned(table, keys);
  });
}

void TableHandle::ReplaceRows(const Tensor& rows) const {
  Changing([&](TableContents& table) {
    table.spec().format().RequireFinite(rows);
    table.ReplaceRows(rows);
  });
}

int64_t TableHandle::height() const { return store_->height(); }

void TableHandle::SetHeight(int64_t height) const {
  Changing([&](TableContents& table) { table.height = height; });
}

}  // namespace sparsefluid
