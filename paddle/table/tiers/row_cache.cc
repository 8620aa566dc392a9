#include "paddle/table/tiers/row_cache.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <utility>

#include "paddle/platform/parallel.h"
#include "paddle/table/piece.h"

namespace sparsefluid {
namespace {

using kernels::kNoSlot;

// A home is a frame's number, or the complement of a record's address, or kNoHome.
constexpr std::string_view kHomes = "homes";
constexpr int64_t kNoHome = INT64_MIN;
int64_t* HomesIn(const KeyedColumns& index) { return index.As<int64_t>(kHomes); }
bool IsSpilled(int64_t home) { return home < 0 && home != kNoHome; }

constexpr int64_t kUnsettled = -2;  // In place of a frame, for a slot that needs more than a touch.
constexpr int64_t kBytesInPiece = 2 << 20;
constexpr int64_t kPrefetchDistance = 32;

std::string FolderFor(const Tiering& tiering, Place place) {
  if (!tiering.spill_dir.empty() || !place.is_cpu()) return tiering.spill_dir;
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
  Require(!error, "give a spill_dir, since TMPDIR is of no use: ", error.message());
  return folder;
}

// Small beside the table, which then wastes little, and large beside a record.
int64_t SegmentBytes(const TableSpec& spec) {
  constexpr int64_t kPage = 4096;
  const int64_t share = std::min<int64_t>(spec.tiering.memory_limit / 32, 4 << 20);
  return RoundUp(std::max(share, 64 * spec.decoded_row_bytes()), kPage);
}

RecordLayout LayoutFor(const KeyedColumns& resident, const std::vector<std::string>& names) {
  std::vector<RecordLayout::Field> fields;
  const auto add = [&](std::string_view name) {
    fields.push_back({std::string(name), std::vector<std::byte>(resident[name].width)});
  };
  add(KeyedColumns::kKeys);
  std::ranges::for_each(names, add);
  return RecordLayout(std::move(fields));
}

// Frames that have only their keys so far.
Columns KeysOf(const KeyedColumns& resident) {
  Columns columns(resident.place());
  columns.Add(KeyedColumns::kKeys, sizeof(int64_t));
  columns.Reserve(resident.slots_in_memory());
  CopyBytes(resident.place(), columns.View(KeyedColumns::kKeys, 0).data, resident.place(),
            resident.keys(), resident.size() * int64_t{sizeof(int64_t)});
  return columns;
}

Tensor NewRecords(Place place, const RecordLayout& layout, int64_t count) {
  return {place, DType::kInt64, {count, layout.bytes() / int64_t{sizeof(int64_t)}}};
}

Tensor KeysIn(const Tensor& records) {
  const IndexLists lists{CPUPlace()};
  Tensor keys = lists.New(records.dims()[0]);
  lists->CopyRows(kernels::FromColumn(records.raw_rows(), RecordLayout::kKeyOffset), nullptr,
                  keys.raw_rows(), nullptr, keys.numel());
  return keys;
}

}  // namespace

int64_t RowCache::CapacityFor(const Tiering& tiering, int64_t bytes_each) {
  constexpr int64_t kIndexAndFrameBytes = 80;
  return tiering.memory_limit / (bytes_each + kIndexAndFrameBytes);
}

void RowCache::RequireRoomToSpill(const Tiering& tiering, Place place) {
  const SpillFile trial(FolderFor(tiering, place));
}

RowCache::RowCache(const TableSpec& spec, KeyedColumns& resident,
                   const std::vector<std::string>& names)
    : memory_limit_(spec.tiering.memory_limit),
      log_(FolderFor(spec.tiering, resident.place()), SegmentBytes(spec),
           LayoutFor(resident, names)),
      frames_(KeysOf(resident), resident.size()),
      capacity_(resident.size()) {
  std::optional<KeyedColumns> on_host;
  if (!resident.place().is_cpu()) on_host = resident.CopyTo(CPUPlace(), /*left_out=*/names);
  KeyedColumns& index = on_host ? *on_host : resident;
  index.Add(kHomes, sizeof(int64_t));
  std::iota(HomesIn(index), HomesIn(index) + frames_.taken(), int64_t{0});
  for (const std::string& name : names) resident.GiveUp(name, frames_.columns());
  if (on_host) resident = std::move(*on_host);
}

bool RowCache::Holds(std::string_view column) const {
  return column != KeyedColumns::kKeys && frames_.columns().Has(column);
}

Tensor RowCache::Fetch(const KeyedColumns& index, Span<const int64_t> slots, Access access,
                       FillNew fill) {
  if (access == Access::kWrite && last_ && std::ranges::equal(Items(last_->slots), slots)) {
    return last_->frames;
  }
  last_.reset();
  Tensor frames = Bring(index, slots, access, fill);
  if (access != Access::kLookUp) {
    last_ = {ListOn(CPUPlace(), CPUPlace(), slots).CopyTo(CPUPlace()), frames};
  }
  return frames;
}

Tensor RowCache::Bring(const KeyedColumns& index, Span<const int64_t> slots, Access access,
                       FillNew fill) {
  const IndexLists lists{CPUPlace()};
  frames_.StartBatch();
  Tensor frames = FindFrames(index, slots, access);
  const Tensor unsettled = lists.Where(
      kernels::IsBetween<int64_t>{Items(frames).data, kUnsettled, kUnsettled}, 0, slots.size);
  if (unsettled.numel() == 0) return frames;

  const Tensor repeated = lists.Take(slots.data, unsettled);
  const Tensor numbers = lists.New(repeated.numel()), distinct = lists.New(repeated.numel());
  const int64_t count =
      lists->NumberDistinct(Items(repeated), {}, numbers.data<int64_t>(), distinct.data<int64_t>());
  const Tensor homes = lists.Take(HomesIn(index), distinct.SliceRows(0, count));
  std::vector<int64_t> spilled, homeless;
  for (int64_t i = 0; i < count; ++i) {
    if (const int64_t home = Items(homes)[i]; home >= 0) {
      DropCopy(home);
    } else {
      (IsSpilled(home) ? spilled : homeless).push_back(Items(distinct)[i]);
    }
  }

  const std::vector<int64_t> leaving = FramesToEmptyFor(std::ssize(spilled) + std::ssize(homeless));
  Swap(index, SpanOf(leaving), SpanOf(spilled), access);
  Compact(index);
  ForEachRange(std::ssize(homeless), records_in_piece(), [&](int64_t begin, int64_t end) {
    Start(index, SpanOf(homeless).Slice(begin, end), fill);
  });
  lists.Scatter(lists.Take(HomesIn(index), repeated), unsettled, frames.data<int64_t>());
  return frames;
}

void RowCache::Read(const KeyedColumns& index, Span<const int64_t> slots,
                    const ColumnTargets& to) const {
  const auto scatter = [&](const Tensor& records, const std::vector<int64_t>& positions) {
    for (const RecordLayout::Field& field : log_.layout().fields()) {
      if (!to.contains(field.column)) continue;
      IndexLists(CPUPlace())
          ->CopyRows(kernels::FromColumn(records.raw_rows(), field.offset), nullptr,
                     to.at(field.column), positions.data(), std::ssize(positions));
    }
  };
  const int64_t* const homes = HomesIn(index);
  ForEachRange(slots.size, records_in_piece(), [&](int64_t begin, int64_t end) {
    std::vector<int64_t> frames, in_frames, addresses, in_log;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t home = slots[i] == kNoSlot ? kNoHome : homes[slots[i]];
      if (home == kNoHome) {
        for (const auto& [name, rows] : to) std::memset(rows.row(i), 0, rows.width);
        continue;
      }
      (home >= 0 ? frames : addresses).push_back(home >= 0 ? home : ~home);
      (home >= 0 ? in_frames : in_log).push_back(i);
    }
    scatter(RecordsOf(SpanOf(frames)), in_frames);
    const Tensor records = NewRecords(CPUPlace(), log_.layout(), std::ssize(addresses));
    log_.Read(SpanOf(addresses), records.raw_rows());
    scatter(records, in_log);
  });
}

void RowCache::ReadAhead(const KeyedColumns& index, Span<const int64_t> slots) const {
  const int64_t* const homes = HomesIn(index);
  std::vector<int64_t> addresses;
  for (const int64_t slot : slots) {
    if (slot != kNoSlot && IsSpilled(homes[slot])) addresses.push_back(~homes[slot]);
  }
  log_.ReadAhead(SpanOf(addresses));
}

void RowCache::MarkNew(const KeyedColumns& index, int64_t begin, int64_t end) {
  std::fill(HomesIn(index) + begin, HomesIn(index) + end, kNoHome);
}

void RowCache::Forget(const KeyedColumns& index, const Tensor& slots, FunctionRef<void()> remove) {
  const Tensor homes = IndexLists(CPUPlace()).Take(HomesIn(index), slots);
  last_.reset();
  remove();
  for (const int64_t home : Items(homes)) {
    if (IsSpilled(home)) log_.Release(~home);
    if (home < 0) continue;
    DropCopy(home);
    frames_.Free(home);
  }
}

void RowCache::Clear() {
  last_.reset();
  frames_ = NoFrames(place());
  log_.Clear();
}

void RowCache::SetCapacity(const KeyedColumns& index, int64_t capacity) {
  if (frames_.columns().capacity() > capacity) Empty(index, place());
  capacity_ = capacity;
}

void RowCache::Empty(const KeyedColumns& index, Place place) {
  const std::vector<int64_t> all = frames_.AllTaken();
  last_.reset();
  Swap(index, SpanOf(all), {}, Access::kLookUp);
  frames_ = NoFrames(place);
}

void RowCache::AddColumn(const std::string& name, std::vector<std::byte> blank) {
  frames_.columns().Add(name, std::ssize(blank));
  try {
    std::vector<RecordLayout::Field> fields = log_.layout().fields();
    fields.push_back({name, std::move(blank)});
    log_.SetLayout(RecordLayout(std::move(fields)));
  } catch (...) {
    frames_.columns().Drop(name);
    throw;
  }
}

void RowCache::DropColumn(const std::string& name) {
  std::vector<RecordLayout::Field> fields = log_.layout().fields();
  std::erase_if(fields, [&](const RecordLayout::Field& field) { return field.column == name; });
  log_.SetLayout(RecordLayout(std::move(fields)));
  frames_.columns().Drop(name);
}

int64_t RowCache::records_in_piece() const {
  return std::max<int64_t>(kBytesInPiece / log_.layout().bytes(), 1);
}

Frames RowCache::NoFrames(Place place) const {
  Columns columns(place);
  for (const RecordLayout::Field& field : log_.layout().fields()) {
    columns.Add(field.column, std::ssize(field.blank));
  }
  return {std::move(columns), 0};
}

Tensor RowCache::FindFrames(const KeyedColumns& index, Span<const int64_t> slots,
                            Access access) const {
  Tensor found = IndexLists(CPUPlace()).New(slots.size);
  int64_t* const frames = found.data<int64_t>();
  const int64_t* const homes = HomesIn(index);
  ParallelFor(slots.size, PieceFor(4 * sizeof(int64_t)), [=, this](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      __builtin_prefetch(homes +
                         std::max<int64_t>(slots[std::min(i + kPrefetchDistance, end - 1)], 0));
      frames[i] = slots[i] == kNoSlot ? kNoSlot : std::max(homes[slots[i]], kUnsettled);
    }
    for (int64_t i = begin; i < end; ++i) {
      frames_.PrefetchState(std::max<int64_t>(frames[std::min(i + kPrefetchDistance, end - 1)], 0));
      if (slots[i] == kNoSlot) continue;
      const bool has_copy = frames[i] >= 0 && frames_.Touch(frames[i], access != Access::kWrite);
      if (frames[i] < 0 || (has_copy && access != Access::kLookUp)) frames[i] = kUnsettled;
    }
  });
  return found;
}

std::vector<int64_t> RowCache::FramesToEmptyFor(int64_t count) {
  const int64_t lacking = frames_.GrowFor(count, capacity_);
  std::vector<int64_t> chosen = frames_.ChooseToEmpty(lacking);
  if (const int64_t excess = lacking - std::ssize(chosen); excess > 0) {
    const bool has_state = log_.layout().fields().size() > 2;
    throw NoRoom(Str("a step needs ", capacity_ + excess,
                     " rows of a table at once, with those of any batches that it accumulates, but "
                     "its memory_limit of ",
                     memory_limit_, " bytes has room for ", capacity_,
                     has_state ? "" : ", or fewer with an optimizer's state",
                     ". Use smaller batches, or go on from a checkpoint with a higher limit"));
  }
  return chosen;
}

void RowCache::Swap(const KeyedColumns& index, Span<const int64_t> frames,
                    Span<const int64_t> slots, Access access) {
  const int64_t* const homes = HomesIn(index);
  ForEachRange(
      std::max(frames.size, slots.size), records_in_piece(), [&](int64_t begin, int64_t end) {
        const auto piece_of = [&](Span<const int64_t> all) {
          return all.Slice(std::min(begin, all.size), std::min(end, all.size));
        };
        std::vector<int64_t> changed, addresses;
        std::ranges::copy_if(piece_of(frames), std::back_inserter(changed), [&](int64_t frame) {
          return frames_.copy_of(frame) == Frames::kNoCopy;
        });
        std::ranges::transform(piece_of(slots), std::back_inserter(addresses),
                               [&](int64_t slot) { return ~homes[slot]; });
        const Tensor incoming = NewRecords(CPUPlace(), log_.layout(), std::ssize(addresses));
        const std::vector<int64_t> written = log_.AppendAndRead(
            RecordsOf(SpanOf(changed)).raw_rows(), SpanOf(addresses), incoming.raw_rows());
        for (size_t i = 0; i < changed.size(); ++i) frames_.SetCopy(changed[i], written[i]);
        Vacate(index, piece_of(frames));
        Occupy(index, piece_of(slots), incoming, access);
      });
}

// Each of the frames has a copy.
void RowCache::Vacate(const KeyedColumns& index, Span<const int64_t> frames) {
  Tensor keys = IndexLists(place()).Take(AsTyped<const int64_t>(frames_[KeyedColumns::kKeys]).data,
                                         ListOn(place(), CPUPlace(), frames));
  keys.MoveTo(CPUPlace());
  const Tensor slots = index.SlotsOf(Items(keys));
  int64_t* const homes = HomesIn(index);
  const int64_t* const slot_of = Items(slots).data;
  for (int64_t i = 0; i < frames.size; ++i) {
    __builtin_prefetch(homes + slot_of[std::min(i + kPrefetchDistance, frames.size - 1)]);
    homes[slot_of[i]] = ~frames_.copy_of(frames[i]);
    frames_.Free(frames[i]);
  }
}

void RowCache::Occupy(const KeyedColumns& index, Span<const int64_t> slots, Tensor records,
                      Access access) {
  records.MoveTo(place());
  const std::vector<int64_t> free = frames_.NextFree(slots.size);
  const Tensor frames = ListOn(place(), CPUPlace(), SpanOf(free));
  for (const RecordLayout::Field& field : log_.layout().fields()) {
    IndexLists(place())->CopyRows(kernels::FromColumn(records.raw_rows(), field.offset), nullptr,
                                  frames_[field.column], Items(frames).data, slots.size);
  }
  int64_t* const homes = HomesIn(index);
  for (const int64_t slot : slots) {
    const int64_t frame = frames_.Take(), address = ~std::exchange(homes[slot], frame);
    access == Access::kLookUp ? frames_.SetCopy(frame, address) : log_.Release(address);
  }
  if (access != Access::kWrite) misses_ += slots.size;
}

void RowCache::Compact(const KeyedColumns& index) {
  const IndexLists lists{CPUPlace()};
  int64_t* const homes = HomesIn(index);
  for (std::vector<int64_t> old; !(old = log_.SegmentToCompact()).empty();) {
    const Tensor records = NewRecords(CPUPlace(), log_.layout(), std::ssize(old));
    log_.Read(SpanOf(old), records.raw_rows());
    const Tensor found = index.SlotsOf(Items(KeysIn(records)));
    const Span<const int64_t> slots = Items(found);
    std::vector<int64_t> live;
    for (int64_t i = 0; i < slots.size; ++i) {
      const int64_t home = slots[i] == kNoSlot ? kNoHome : homes[slots[i]];
      if (home == ~old[i]) live.push_back(i);
      if (home >= 0 && frames_.copy_of(home) == old[i]) DropCopy(home);
    }
    const Tensor kept = NewRecords(CPUPlace(), log_.layout(), std::ssize(live));
    lists->CopyRows(records.raw_rows(), live.data(), kept.raw_rows(), nullptr, std::ssize(live));
    const std::vector<int64_t> addresses = log_.Append(kept.raw_rows());
    for (size_t i = 0; i < live.size(); ++i) {
      homes[slots[live[i]]] = ~addresses[i];
      log_.Release(old[live[i]]);
    }
  }
}

void RowCache::Start(const KeyedColumns& index, Span<const int64_t> slots, FillNew fill) {
  Tensor keys = IndexLists(CPUPlace()).Take(index.keys(), ListOn(CPUPlace(), CPUPlace(), slots));
  keys.MoveTo(place());
  const std::vector<int64_t> free = frames_.NextFree(slots.size);
  const Tensor frames = ListOn(place(), CPUPlace(), SpanOf(free));
  IndexLists(place()).Scatter(keys, frames, AsTyped<int64_t>(frames_[KeyedColumns::kKeys]).data);
  fill(keys, frames);
  int64_t* const homes = HomesIn(index);
  for (const int64_t slot : slots) homes[slot] = frames_.Take();
}

void RowCache::DropCopy(int64_t frame) noexcept {
  if (frames_.copy_of(frame) == Frames::kNoCopy) return;
  log_.Release(frames_.copy_of(frame));
  frames_.SetCopy(frame, Frames::kNoCopy);
}

// On the host, and not yet sealed.
Tensor RowCache::RecordsOf(Span<const int64_t> frames) const {
  const Tensor placed = ListOn(place(), CPUPlace(), frames);
  Tensor records = NewRecords(place(), log_.layout(), frames.size);
  for (const RecordLayout::Field& field : log_.layout().fields()) {
    IndexLists(place())->CopyRows(frames_[field.column], Items(placed).data,
                                  kernels::FromColumn(records.raw_rows(), field.offset), nullptr,
                                  frames.size);
  }
  records.MoveTo(CPUPlace());
  return records;
}

}  // namespace sparsefluid
