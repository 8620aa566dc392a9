#include "paddle/io/compact/mapped_store.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <utility>

#include "paddle/platform/memory/arena.h"
#include "paddle/platform/parallel.h"
#include "paddle/table/piece.h"
#include "paddle/tensor/index_lists.h"

namespace sparsefluid::compact {
namespace {

constexpr std::byte kRemoved{};
constexpr int64_t kKeysAtOnce = 512;
constexpr int64_t kMostNumbersToGather = 1 << 24;

}  // namespace

MappedStore::MappedStore(Section base)
    : format_(base->format),
      zeros_(format_.row_bytes()),
      spec_{format_.dtype, format_.width},
      size_(base->records.count),
      base_(base->records),
      sections_{std::move(base)},
      overlay_(std::make_shared<std::vector<Entry>>()) {}

MappedStore MappedStore::With(Section delta) const {
  MappedStore next = *this;
  const auto most = static_cast<uint64_t>(in_overlay_ + delta->records.count + delta->removed.size);
  if (2 * most <= overlay_->size()) {
    next.overlay_ = std::make_shared<std::vector<Entry>>(*overlay_);
  } else {
    next.overlay_ = std::make_shared<std::vector<Entry>>(std::bit_ceil(2 * most));
    next.in_overlay_ = 0;
    for (const Entry& entry : *overlay_) {
      if (entry.record != nullptr) next.Put(entry);
    }
  }
  for (const int64_t key : delta->removed) next.Put({key, &kRemoved});
  for (int64_t i = 0; i < delta->records.count; ++i) {
    next.Put({KeyAt(delta->records.At(i)), delta->records.At(i)});
  }
  next.size_ = delta->keys;
  next.sections_.push_back(std::move(delta));
  return next;
}

MappedStore::Record MappedStore::FindRecord(int64_t key) const {
  if (!overlay_->empty()) {
    const int64_t at = EntryFor(key);
    const std::byte* const newer = (*overlay_)[at].record;
    if (newer != nullptr) return newer == &kRemoved ? Record{} : Record{newer, base_.count + at};
  }
  const std::byte* const bytes = base_.Find(key);
  return bytes != nullptr ? Record{bytes, (bytes - base_.data) / base_.bytes_each} : Record{};
}

void MappedStore::ForEachRecord(FunctionRef<void(Record)> visit) const {
  const std::vector<Entry>& overlay = *overlay_;
  base_.file->LoadAll();
  for (int64_t i = 0; i < base_.count; ++i) {
    const std::byte* const bytes = base_.At(i);
    if (overlay.empty() || overlay[EntryFor(KeyAt(bytes))].record == nullptr) visit({bytes, i});
  }
  for (int64_t at = 0; at < std::ssize(overlay); ++at) {
    const std::byte* const bytes = overlay[at].record;
    if (bytes != nullptr && bytes != &kRemoved) visit({bytes, base_.count + at});
  }
}

// Threads that serve from one place may all call this, so it then writes nothing.
void MappedStore::MoveTo(Place place) {
  if (place != place_) place_ = place;
}

PinnedRows MappedStore::Find(Span<const int64_t> keys, kernels::Padding padding,
                             Wanted /*wanted*/) const {
  const Tensor on_host = ListOn(CPUPlace(), place_, keys);
  const bool is_gathered = keys.size * format_.width <= kMostNumbersToGather;
  Tensor positions(CPUPlace(), DType::kInt64, {keys.size});
  Tensor rows = is_gathered ? ReadEach(Items(on_host), padding, positions.data<int64_t>())
                            : ReadDistinct(Items(on_host), padding, positions.data<int64_t>());
  rows.MoveTo(place_);
  positions.MoveTo(place_);
  return {{}, {positions, positions, /*may_lack_keys=*/true, StoredRows(rows), rows, is_gathered}};
}

void MappedStore::Scan(int64_t rows_each,
                       FunctionRef<void(const Tensor&, const Tensor&)> visit) const {
  const int64_t most = std::min(rows_each, positions());
  const Tensor keys(CPUPlace(), DType::kInt64, {most});
  const Tensor rows(CPUPlace(), DType::kFloat32, {most, format_.width});
  LocalList<const std::byte*> stored(most);
  int64_t count = 0;
  const auto flush = [&] {
    format_.DecodeRows(stored.data(), {rows.data<float>(), count, format_.width});
    visit(keys.SliceRows(0, count), rows.SliceRows(0, count));
    count = 0;
  };
  ForEachRecord([&](Record record) {
    keys.data<int64_t>()[count] = KeyAt(record.bytes);
    stored[count] = record.bytes + kKeyBytes;
    if (++count == most) flush();
  });
  if (count > 0) flush();
}

int64_t MappedStore::EntryFor(int64_t key) const {
  const std::vector<Entry>& overlay = *overlay_;
  const uint64_t mask = overlay.size() - 1;
  uint64_t at = PartitionHash(key) & mask;
  while (overlay[at].record != nullptr && overlay[at].key != key) at = (at + 1) & mask;
  return static_cast<int64_t>(at);
}

void MappedStore::Put(Entry entry) {
  Entry& place = (*overlay_)[EntryFor(entry.key)];
  in_overlay_ += place.record == nullptr ? 1 : 0;
  place = entry;
}

void MappedStore::FindRows(Span<const int64_t> keys, kernels::Padding padding,
                           const std::byte** rows) const {
  const std::vector<Entry>& overlay = *overlay_;
  // Much of a list may be padding, which needs no search, and should cost no branch.
  int64_t wanted[kKeysAtOnce], places[kKeysAtOnce], count = 0;
  for (int64_t i = 0; i < keys.size; ++i) {
    wanted[count] = keys[i];
    places[count] = i;
    count += padding.Is(keys[i]) ? 0 : 1;
  }
  const uint64_t mask = overlay.size() - 1;
  for (int64_t i = 0; !overlay.empty() && i < count; ++i)
    __builtin_prefetch(&overlay[PartitionHash(wanted[i]) & mask]);
  const std::byte* records[kKeysAtOnce];
  base_.Find({wanted, count}, records);
  for (int64_t i = 0; !overlay.empty() && i < count; ++i) {
    if (const std::byte* const newer = overlay[EntryFor(wanted[i])].record)
      records[i] = newer != &kRemoved ? newer : nullptr;
  }
  const std::byte* const zeros = zeros_.data();
  std::fill_n(rows, keys.size, zeros);
  for (int64_t i = 0; i < count; ++i)
    rows[places[i]] = records[i] != nullptr ? records[i] + kKeyBytes : zeros;
}

Tensor MappedStore::ReadEach(Span<const int64_t> keys, kernels::Padding padding,
                             int64_t* positions) const {
  Tensor rows(CPUPlace(), DType::kFloat32, {keys.size, format_.width});
  float* const numbers = rows.data<float>();
  ParallelFor(keys.size, kKeysAtOnce, [&](int64_t begin, int64_t end) {
    const std::byte* found[kKeysAtOnce];
    FindRows(keys.Slice(begin, end), padding, found);
    format_.DecodeRows(found, {numbers + begin * format_.width, end - begin, format_.width});
    for (int64_t i = begin; i < end; ++i) {
      positions[i] = found[i - begin] != zeros_.data() ? i : kernels::kNoSlot;
    }
  });
  return rows;
}

// Decodes each row once, so that a huge bag takes no more memory than the rows that it names.
Tensor MappedStore::ReadDistinct(Span<const int64_t> keys, kernels::Padding padding,
                                 int64_t* positions) const {
  std::unordered_map<const std::byte*, int64_t> position_by_row{{zeros_.data(), kernels::kNoSlot}};
  std::vector<const std::byte*> distinct;
  ForEachRange(keys.size, kKeysAtOnce, [&](int64_t begin, int64_t end) {
    const std::byte* found[kKeysAtOnce];
    FindRows(keys.Slice(begin, end), padding, found);
    for (int64_t i = begin; i < end; ++i) {
      const auto [entry, is_new] = position_by_row.try_emplace(found[i - begin], distinct.size());
      if (is_new) distinct.push_back(entry->first);
      positions[i] = entry->second;
    }
  });
  Tensor rows(CPUPlace(), DType::kFloat32, {std::ssize(distinct), format_.width});
  format_.DecodeRows(distinct.data(), rows.matrix<float>());
  return rows;
}

}  // namespace sparsefluid::compact
