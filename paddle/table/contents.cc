#include "paddle/table/contents.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace sparsefluid {
namespace {

constexpr int64_t StartOfStep(int64_t step) { return step << TableCounters::kUseBits; }

}  // namespace

TableContents::TableContents(Place place, const TableSpec& spec) : storage(place, spec) {
  if (spec.policy.evicts()) storage.columns().Add(EvictionQueue::kLastUse, sizeof(int64_t));
  if (spec.policy.counts()) admission.emplace(place, spec.policy.max_waiting);
}

int64_t TableContents::bytes() const {
  return storage.columns().bytes() + (admission ? admission->bytes() : 0) + eviction.bytes() +
         changes.bytes();
}

void TableContents::MoveTo(Place place) {
  if (place == this->place()) return;
  KeyedColumns moved = storage.columns().CopyTo(place);
  if (admission) admission = admission->CopyTo(place);
  storage.columns() = std::move(moved);
  eviction.Reset();
  setters.DropSpareRows();
}

void TableContents::FindOrInsert(Span<const int64_t> keys, kernels::Padding padding,
                                 const Uniform& initializer, int64_t* slots,
                                 const UseCounts& use_counts) {
  admission ? InsertAdmitted(keys, padding, initializer, slots, use_counts.occurrences)
            : Insert(keys, padding, initializer, slots);
  if (spec().policy.evicts()) RecordUses({slots, keys.size}, use_counts);
}

void TableContents::RecordUpdates(const std::vector<Span<const int64_t>>& slots) {
  const IndexLists lists(place());
  const kernels::SlotMetadata kept = metadata();
  int64_t total = 0;
  for (const Span<const int64_t> part : slots) {
    total += part.size;
    if (kept.changes == nullptr) continue;
    lists->ForEach(kernels::RecordUses{part.data, {nullptr, kept.changes}}, part.size, 1);
  }
  if (kept.last_use == nullptr) return;

  // A lookup that may insert has recorded its keys' uses already. Any others are recorded in order
  // of their hashes, which is the same however the gradient was put together.
  const Tensor all = lists.New(total);
  kernels::BackendFor(place()).rows->JoinIds(SpanOf(slots), {}, all.data<int64_t>());
  const kernels::IsBetween<int64_t> is_unrecorded{
      kept.last_use, INT64_MIN, StartOfStep(counters.steps()) - 1, Items(all).data};
  const Tensor unrecorded = lists.Take(all, lists.Where(is_unrecorded, 0, total));
  if (unrecorded.numel() == 0) return;
  constexpr int kBits = 63;
  const Tensor hashes = lists.HashPrefixes(lists.Take(storage.columns().keys(), unrecorded), kBits);
  RecordUses(Items(lists.Take(unrecorded, lists.Order(hashes, kBits))));
}

void TableContents::FinishStep() {
  const int64_t steps = counters.steps() + 1;
  counters.time = StartOfStep(steps);
  if (const int64_t ttl = spec().policy.ttl_steps; 0 < ttl && ttl < steps) {
    eviction.DropUnusedSince(storage.columns(), StartOfStep(steps - ttl),
                             [&](const Tensor& slots) { counters.evicted += Remove(slots); });
  }
  EvictBeyondMaxKeys();
}

void TableContents::KeepFirst(int64_t count) {
  std::vector<int64_t> slots(std::max<int64_t>(size() - count, 0));
  std::iota(slots.begin(), slots.end(), count);
  Remove(Tensor::FromVector(slots).CopyTo(place()));
}

void TableContents::Assign(Span<const int64_t> keys, const Tensor& rows) {
  const RowFormat format = spec().format();
  const Tensor encoded = format.Encode(rows, place());
  Require(rows.dims()[0] == keys.size, "there are ", keys.size, " keys, but ", rows.dims()[0],
          " rows");
  Put(keys, {{std::string(RowStorage::kRows), {encoded.raw(), keys.size, format.row_bytes()}}});
}

void TableContents::Put(Span<const int64_t> keys, const ColumnValues& values) {
  const IndexLists lists(place());
  const Tensor slots = lists.New(keys.size);
  may_hold_foreign_keys = true;
  Insert(keys, {}, spec().initializer, slots.data<int64_t>(), values);
  for (const auto& [name, rows] : values) {
    lists->CopyRows(rows, nullptr, storage.columns()[name], Items(slots).data, keys.size);
  }
  if (!values.contains(EvictionQueue::kLastUse)) RecordUses(Items(slots));
}

int64_t TableContents::Erase(Span<const int64_t> keys) {
  const IndexLists lists(place());
  const Tensor found = lists.Within(storage.columns().SlotsOf(keys), 0, INT64_MAX);
  const int64_t count = Remove(lists.Distinct(found, KeyedColumns::kSlotBits));
  counters.erased += count;
  return count;
}

void TableContents::EvictBeyond(int64_t limit) {
  eviction.DropBeyond(storage.columns(), limit,
                      [&](const Tensor& slots) { counters.evicted += Remove(slots); });
}

void TableContents::EvictBeyondMaxKeys() {
  if (spec().policy.max_keys > 0) EvictBeyond(spec().policy.max_keys);
}

void TableContents::KeepPartitions(int64_t begin, int64_t end) {
  const IndexLists lists(place());
  for (const auto& [low, high] : {std::pair<int64_t, int64_t>(0, begin - 1), {end, kPartitions}}) {
    const Tensor partitions = lists.HashPrefixes(storage.CopyKeys(0, size()), kPartitionBits);
    const Tensor foreign = lists.Where(
        kernels::IsBetween<int64_t>{Items(partitions).data, low, high}, 0, partitions.numel());
    // An incremental checkpoint would record their removal, though their owners still have them.
    if (foreign.numel() > 0) changes.StopTracking();
    Remove(foreign);
  }
  if (admission) admission->KeepPartitions(begin, end);
  may_hold_foreign_keys = false;
}

void TableContents::ReplaceKeys(const Tensor& keys) {
  const Tensor slots = setters.ReplaceKeys(storage, keys);
  may_hold_foreign_keys = true;
  changes.StopTracking();
  eviction.Reset();
  if (int64_t* const times = metadata().last_use) SetBytes(place(), times, 0, slots.bytes());
  RecordUses(Items(slots));
}

void TableContents::ReplaceRows(const Tensor& rows) {
  setters.ReplaceRows(storage, rows);
  changes.StopTracking();
}

void TableContents::MarkSaved(const std::string& checkpoint) {
  changes.MarkSaved(storage.columns(), checkpoint);
  if (admission) admission->MarkSaved();
}

void TableContents::Clear() {
  storage.columns().Clear();
  if (admission) admission->Clear();
  eviction.Reset();
  changes.StopTracking();
  setters.DropSpareRows();
}

kernels::SlotMetadata TableContents::metadata() const {
  return {Eviction::last_use(storage.columns()), changes.marks(storage.columns())};
}

void TableContents::Insert(Span<const int64_t> keys, kernels::Padding padding,
                           const Uniform& initializer, int64_t* slots, const ColumnValues& coming) {
  const int64_t at_most = storage.Insert(keys, padding, initializer, slots, coming);
  if (at_most == 0) return;
  setters.DropSpareRows();
  if (const kernels::SlotMetadata kept = metadata(); kept.changes || kept.last_use) {
    IndexLists(place())->ForEach(kernels::InitMetadata{storage.columns().added(), kept}, at_most,
                                 sizeof(int64_t));
  }
}

// A key that is admitted anywhere in the list has its row throughout the list.
void TableContents::InsertAdmitted(Span<const int64_t> keys, kernels::Padding padding,
                                   const Uniform& initializer, int64_t* slots,
                                   const int64_t* occurrences) {
  KeyedColumns& columns = storage.columns();
  if (columns.index().Find(keys, padding, slots) == 0) return;
  const IndexLists lists(place());
  const Tensor positions = lists.Where(kernels::IsAbsent{keys.data, padding, slots}, 0, keys.size);
  const Tensor missing_keys = lists.Take(keys.data, positions);
  const Tensor counts = occurrences != nullptr ? lists.Take(occurrences, positions) : Tensor();
  const Tensor found = lists.New(missing_keys.numel());
  columns.MakeRoomFor(missing_keys.numel());  // First, so that a failure loses no count.

  const Tensor admitted = admission->Admit(missing_keys, counts, spec().policy.min_count);
  Insert(Items(admitted), {}, initializer, found.data<int64_t>());
  columns.index().Find(Items(missing_keys), {}, found.data<int64_t>());
  lists.Scatter(found, positions, slots);
  const Tensor refused = lists.Where(
      kernels::IsAbsent{Items(missing_keys).data, {}, Items(found).data}, 0, found.numel());
  if (counts.defined()) {
    for (const int64_t n : lists.Take(counts, refused).ToVector<int64_t>()) counters.refused += n;
  } else {
    counters.refused += refused.numel();
  }
}

void TableContents::RecordUses(Span<const int64_t> slots, const UseCounts& use_counts) {
  const kernels::SlotMetadata kept = metadata();
  if (kept.last_use == nullptr && kept.changes == nullptr) return;
  const int64_t last = StartOfStep(counters.steps() + 1) - 1;
  IndexLists(place())->ForEach(
      kernels::RecordUses{slots.data, kept, counters.time, last, use_counts.last_seen}, slots.size,
      sizeof(int64_t));
  const int64_t uses = use_counts.last_seen != nullptr ? use_counts.length : slots.size;
  if (kept.last_use != nullptr) counters.time = std::min(counters.time + uses, last);
}

int64_t TableContents::Remove(const Tensor& slots) {
  if (slots.numel() == 0) return 0;
  changes.Remove(storage.columns(), slots);
  setters.DropSpareRows();
  return slots.numel();
}

}  // namespace sparsefluid
