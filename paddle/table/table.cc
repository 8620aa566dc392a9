// How keys get their rows, and how rows are read and replaced. aging.cc has how keys go.
#include "paddle/table/table.h"

#include <utility>

namespace sparsefluid {
namespace {

TableSpec SpecFor(const Tensor& rows) {
  Require(rows.dims().rank() == 2, "a table needs a value of shape [rows, width], not ",
          rows.dims());
  return {rows.dtype(), rows.dims()[1]};
}

}  // namespace

Table::Table(Place place, const TableSpec& spec) : spec_(Checked(spec)), columns_(place) {
  columns_.Add(kRows, spec.row_bytes());
  if (spec.policy.evicts()) columns_.Add(EvictionQueue::kLastUse, sizeof(int64_t));
  if (spec.policy.counts()) waiting_.emplace(place, spec.policy.max_waiting);
}

Table::Table(Place place, const SelectedRows& content) : Table(place, SpecFor(content.value)) {
  height_ = content.height;
  columns_.ReplaceKeys(content.rows);
  ReplaceRows(content.value);
}

void Table::MoveTo(Place place) {
  if (place == this->place()) return;
  KeyedColumns moved = columns_.CopyTo(place);
  if (waiting_) waiting_ = waiting_->CopyTo(place);
  columns_ = std::move(moved);
  oldest_ = {};
  spare_until_ = 0;
}

int64_t Table::bytes() const {
  return columns_.bytes() + (waiting_ ? waiting_->bytes() : 0) + oldest_.bytes() +
         std::ssize(baseline_.removed_since) * int64_t{sizeof(int64_t)};
}

void Table::FindOrInsert(Span<const int64_t> keys, kernels::Padding padding,
                         const Uniform& initializer, int64_t* slots, const KeyTallies& tallies) {
  waiting_ ? Admit(keys, padding, initializer, slots, tallies.sightings)
           : Insert(keys, padding, initializer, slots);
  if (spec_.policy.evicts()) NoteUses({slots, keys.size}, tallies);
}

RawRows Table::State(const std::string& name, double initial) {
  const std::string column = ColumnOfState(name);
  if (!states_.contains(name)) {
    columns_.Add(column, spec_.state_bytes(name));
    DrawBetween(column, {initial, initial}, 0, columns_.size_bound());
  }
  states_[name] = initial;
  return columns_[column];
}

kernels::HalfWeights Table::half_weights() const {
  if (spec_.half == Half::kNone) return {};
  const uint64_t seed = Mix(Mix(spec_.initializer.seed) + counters_.steps() + 1);
  return {columns_.As<uint16_t>(kRows), spec_.half, columns_.keys(), static_cast<int64_t>(seed)};
}

Tensor Table::CopyKeys() const {
  return Tensor::Borrow(nullptr, columns_.keys(), place(), DType::kInt64, {size()}).CopyTo(place());
}

Tensor Table::CopyRows(int64_t begin, int64_t end) const {
  Tensor rows(place(), spec_.dtype, {end - begin, spec_.width});
  const std::byte* const first = columns_[kRows].row(begin);
  if (spec_.half == Half::kNone) {
    CopyBytes(place(), rows.raw(), place(), first, rows.bytes());
  } else {
    Lists(place())->Widen({reinterpret_cast<const uint16_t*>(first), end - begin, spec_.width},
                          spec_.half, {nullptr, end - begin}, rows.data<float>());
  }
  return rows;
}

Tensor Table::RowsAt(Span<const int64_t> slots) const {
  Tensor rows(place(), spec_.dtype, {slots.size, spec_.width});
  const kernels::Backend& backend = kernels::BackendFor(place());
  if (spec_.half == Half::kNone) {
    backend.rows->Gather(columns_[kRows], slots, rows.raw_rows());
  } else {
    backend.table->Widen(AsTyped<const uint16_t>(columns_[kRows]), spec_.half, slots,
                         rows.data<float>());
  }
  return rows;
}

void Table::Assign(Span<const int64_t> keys, const Tensor& rows) {
  const Tensor stored = AsStored(rows);
  Require(rows.dims()[0] == keys.size, "there are ", keys.size, " keys, but ", rows.dims()[0],
          " rows");
  Put(keys, {{std::string(kRows), {stored.raw(), keys.size, spec_.row_bytes()}}});
}

void Table::Put(Span<const int64_t> keys, const Content& content) {
  const Lists lists(place());
  const Tensor slots = lists.New(keys.size);
  may_have_strays_ = true;
  Insert(keys, {}, spec_.initializer, slots.data<int64_t>(), content);
  for (const auto& [name, values] : content) {
    lists->CopyRows(values, nullptr, columns_[name], Items(slots).data, keys.size);
  }
  if (!content.contains(EvictionQueue::kLastUse)) NoteUses(Items(slots));
}

void Table::ReplaceKeys(const Tensor& keys) {
  const int64_t filled = std::max(size(), spare_until_);
  const Tensor slots = columns_.ReplaceKeys(keys);
  may_have_strays_ = true;
  for (const auto& [name, initial] : std::exchange(states_, {})) columns_.Drop(ColumnOfState(name));
  spare_until_ = 0;
  baseline_ = {};
  oldest_ = {};
  if (int64_t* const times = notes().last_use) SetBytes(place(), times, 0, slots.bytes());
  NoteUses(Items(slots));
  if (filled < slots.numel()) DrawBetween(kRows, spec_.initializer, filled, slots.numel());
}

void Table::ReplaceRows(const Tensor& rows) {
  const Tensor stored = AsStored(rows);
  const int64_t count = rows.dims()[0];
  Require(count >= size(), "this table has ", size(), " keys, but the value has only ", count,
          " rows; to shrink it, set its keys first");
  columns_.ReserveSlots(count);
  CopyBytes(place(), columns_[kRows].data, place(), stored.raw(), count * spec_.row_bytes());
  spare_until_ = count;
  baseline_ = {};
}

// Columns whose content is `coming` are not filled.
void Table::Insert(Span<const int64_t> keys, kernels::Padding padding, const Uniform& initializer,
                   int64_t* slots, const Content& coming) {
  const int64_t absent = columns_.index().Find(keys, padding, slots);
  if (absent == 0) return;
  const int64_t at_most = columns_.Insert(keys, padding, absent, slots);
  spare_until_ = 0;
  const auto start = [&](std::string_view column, const Uniform& distribution) {
    if (!coming.contains(column)) Draw(column, distribution, columns_.added(), at_most);
  };
  start(kRows, initializer);
  for (const auto& [name, initial] : states_) start(ColumnOfState(name), {initial, initial});
  if (const kernels::SlotNotes kept = notes(); kept.changes || kept.last_use) {
    Lists(place())->ForEach(kernels::StartNotes{columns_.added(), kept}, at_most, sizeof(int64_t));
  }
}

// A key that is admitted anywhere in the list has its row throughout the list.
void Table::Admit(Span<const int64_t> keys, kernels::Padding padding, const Uniform& initializer,
                  int64_t* slots, const int64_t* sightings) {
  if (columns_.index().Find(keys, padding, slots) == 0) return;
  const Lists lists(place());
  const Tensor positions = lists.Where(kernels::IsAbsent{keys.data, padding, slots}, 0, keys.size);
  const Tensor strangers = lists.Take(keys.data, positions);
  const Tensor times = sightings != nullptr ? lists.Take(sightings, positions) : Tensor();
  const Tensor found = lists.New(strangers.numel());
  columns_.MakeRoomFor(strangers.numel());  // First, so that a failure loses no count.

  const Tensor admitted = waiting_->Admit(strangers, times, spec_.policy.min_count);
  Insert(Items(admitted), {}, initializer, found.data<int64_t>());
  columns_.index().Find(Items(strangers), {}, found.data<int64_t>());
  lists.Scatter(found, positions, slots);
  const Tensor refused = lists.Where(
      kernels::IsAbsent{Items(strangers).data, {}, Items(found).data}, 0, found.numel());
  if (times.defined()) {
    for (const int64_t n : lists.Take(times, refused).ToVector<int64_t>()) counters_.refused += n;
  } else {
    counters_.refused += refused.numel();
  }
}

void Table::Draw(std::string_view column, const Uniform& distribution,
                 const kernels::SlotRange* slots, int64_t at_most) const {
  const RawRows rows = columns_[column];
  const kernels::Backend& backend = kernels::BackendFor(place());
  const auto draw_from = [&]<class Distribution>(const Distribution& chosen) {
    if (column == kRows && spec_.half != Half::kNone) {
      const kernels::DrawNewHalves<Distribution> task{chosen, slots, columns_.keys(),
                                                      AsTyped<uint16_t>(rows), spec_.half};
      return backend.table->ForEach(task, at_most, spec_.wide_row_bytes());
    }
    const auto draw = [&]<class T>(const kernels::FloatKernels<T>& math) {
      const kernels::DrawNewSlots<T, Distribution> task{chosen, slots, columns_.keys(),
                                                        AsTyped<T>(rows)};
      math.dense->ForEachRow(task, at_most, spec_.width);
    };
    spec_.dtype == DType::kFloat32 ? draw(backend.float32) : draw(backend.float64);
  };
  column == kRows&& spec_.normal ? draw_from(*spec_.normal) : draw_from(distribution);
}

void Table::DrawBetween(std::string_view column, const Uniform& distribution, int64_t begin,
                        int64_t end) const {
  const Tensor range = Tensor::FromVector<int64_t>({begin, end}).CopyTo(place());
  Draw(column, distribution, reinterpret_cast<kernels::SlotRange*>(range.raw()), end - begin);
}

// No tensor holds halves, so the result is only good for its bytes.
Tensor Table::AsStored(const Tensor& rows) const {
  Require(rows.dtype() == spec_.dtype && SpecFor(rows).width == spec_.width, "this table holds ",
          spec_.dtype, " rows of width ", spec_.width, ", not ", rows.dtype(), " of shape ",
          rows.dims());
  Tensor placed = rows;
  placed.MoveTo(place());
  if (spec_.half == Half::kNone) return placed;
  Tensor halves(place(), DType::kInt32, {CeilDiv(rows.numel(), 2)});
  Lists(place())->ForEach(kernels::RoundToHalves{placed.data<float>(), spec_.half,
                                                 reinterpret_cast<uint16_t*>(halves.raw())},
                          rows.numel(), sizeof(float));
  return halves;
}

}  // namespace sparsefluid
