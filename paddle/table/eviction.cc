// The part of Table that notes uses and changes, and makes keys go.
#include "paddle/table/table.h"

namespace sparsefluid {
namespace {

constexpr int64_t StartOfStep(int64_t step) { return step << TableCounters::kUseBits; }

}  // namespace

void Table::NoteUpdates(const std::vector<Span<const int64_t>>& slots) {
  const Lists lists(place());
  const kernels::SlotNotes kept = notes();
  int64_t total = 0;
  for (const Span<const int64_t> part : slots) {
    total += part.size;
    if (kept.changes == nullptr) continue;
    lists->ForEach(kernels::NoteUses{part.data, {nullptr, kept.changes}}, part.size, 1);
  }
  if (kept.last_use == nullptr) return;

  // A growing lookup has noted its keys already. Any others go in an order that is the same however
  // the gradient was put together.
  const Tensor all = lists.New(total);
  kernels::BackendFor(place()).rows->JoinIds(SpanOf(slots), {}, all.data<int64_t>());
  const kernels::IsBetween<int64_t> is_unnoted{kept.last_use, INT64_MIN,
                                               StartOfStep(counters_.steps()) - 1, Items(all).data};
  const Tensor unnoted = lists.Take(all, lists.Where(is_unnoted, 0, total));
  if (unnoted.numel() == 0) return;
  constexpr int kBits = 63;
  const Tensor hashes = lists.HashPrefixes(lists.Take(columns_.keys(), unnoted), kBits);
  NoteUses(Items(lists.Take(unnoted, lists.Order(hashes, kBits))));
}

void Table::FinishStep() {
  const int64_t steps = counters_.steps() + 1;
  counters_.time = StartOfStep(steps);
  if (const int64_t ttl = spec_.policy.ttl_steps; 0 < ttl && ttl < steps) {
    Evict([&] { return oldest_.UnusedSince(columns_, StartOfStep(steps - ttl)); });
  }
  EvictBeyondMaxKeys();
}

void Table::EvictBeyondMaxKeys() {
  if (spec_.policy.max_keys > 0) EvictBeyond(spec_.policy.max_keys);
}

void Table::EvictBeyond(int64_t limit) {
  while (columns_.size_bound() > limit && size() > limit) {
    Evict([&] { return oldest_.SomeOldest(columns_, size() - limit); });
  }
}

std::vector<int64_t> Table::OldestTimes(int64_t count) {
  return size() > 0 ? oldest_.OldestTimes(columns_, count) : std::vector<int64_t>();
}

void Table::KeepPartitions(int64_t begin, int64_t end) {
  const Lists lists(place());
  for (const auto& [low, high] : {std::pair<int64_t, int64_t>(0, begin - 1), {end, kPartitions}}) {
    const Tensor partitions = lists.HashPrefixes(CopyKeys(), kPartitionBits);
    const Tensor strays = lists.Where(
        kernels::IsBetween<int64_t>{Items(partitions).data, low, high}, 0, partitions.numel());
    // An incremental checkpoint would record their removal, though their owners still have them.
    if (strays.numel() > 0) baseline_ = {};
    int64_t uncounted = 0;
    Remove(strays, uncounted);
  }
  if (waiting_) waiting_->KeepPartitions(begin, end);
  may_have_strays_ = false;
}

int64_t Table::Erase(Span<const int64_t> keys) {
  const Lists lists(place());
  const Tensor slots =
      lists.Distinct(lists.Within(columns_.SlotsOf(keys), 0, INT64_MAX), KeyedColumns::kSlotBits);
  Remove(slots, counters_.erased);
  return slots.numel();
}

kernels::SlotNotes Table::notes() const {
  return {columns_.As<int64_t>(EvictionQueue::kLastUse),
          baseline_.checkpoint.empty() ? nullptr : columns_.As<kernels::Change>(kChanges)};
}

void Table::NoteUses(Span<const int64_t> slots, const KeyTallies& tallies) {
  const kernels::SlotNotes kept = notes();
  if (kept.last_use == nullptr && kept.changes == nullptr) return;
  const int64_t last = StartOfStep(counters_.steps() + 1) - 1;
  Lists(place())->ForEach(
      kernels::NoteUses{slots.data, kept, counters_.time, last, tallies.last_seen}, slots.size,
      sizeof(int64_t));
  const int64_t uses = tallies.last_seen != nullptr ? tallies.length : slots.size;
  if (kept.last_use != nullptr) counters_.time = std::min(counters_.time + uses, last);
}

void Table::Remove(const Tensor& slots, int64_t& counter) {
  if (slots.numel() == 0) return;
  std::vector<int64_t> saved_keys;  // A checkpoint need not hear of keys that came and went.
  std::vector<int64_t>& log = baseline_.removed_since;
  if (const kernels::Change* const changes = notes().changes) {
    const Lists lists(place());
    const kernels::IsBetween<kernels::Change> was_saved{changes, kernels::kSaved, kernels::kChanged,
                                                        Items(slots).data};
    const Tensor saved = lists.Take(slots, lists.Where(was_saved, 0, slots.numel()));
    saved_keys = lists.Take(columns_.keys(), saved).ToVector<int64_t>();
    const size_t needed = log.size() + saved_keys.size();
    if (needed > log.capacity()) log.reserve(needed + needed / 2);
  }
  columns_.Remove(slots);
  log.insert(log.end(), saved_keys.begin(), saved_keys.end());
  counter += slots.numel();
  spare_until_ = 0;
}

void Table::Evict(FunctionRef<Tensor()> choose) try {
  Remove(choose(), counters_.evicted);
} catch (...) {
  oldest_ = {};
  throw;
}

void Table::MarkSaved(const std::string& checkpoint) {
  SetBytes(place(), columns_[kChanges].data, kernels::kSaved, columns_.size_bound());
  if (waiting_) waiting_->MarkSaved();
  baseline_ = {checkpoint};
}

}  // namespace sparsefluid
