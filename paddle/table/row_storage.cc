#include "paddle/table/row_storage.h"

#include <numeric>
#include <set>
#include <utility>

#include "paddle/table/many/deferral.h"

namespace sparsefluid {
namespace {

constexpr std::string_view kStatePrefix = "state.";

template <class T>
std::vector<std::byte> Repeated(double number, int64_t count) {
  const std::vector<T> numbers(count, static_cast<T>(number));
  const auto* const first = reinterpret_cast<const std::byte*>(numbers.data());
  return {first, first + count * sizeof(T)};
}

}  // namespace

RowFormat RowStorage::FormatOf(const TableSpec& spec, std::string_view column) {
  if (column == kRows) return spec.format();
  return {spec.dtype, spec.state_width(column.substr(kStatePrefix.size()))};
}

RowStorage::RowStorage(Place place, const TableSpec& spec)
    : spec_(spec), place_(place), columns_(place) {
  columns_.Add(kRows, spec.format().row_bytes());
  if (!spec.tiering.is_limited()) return;
  CapacityWith({});
  RowCache::RequireRoomToSpill(spec.tiering, place);
}

void RowStorage::MoveTo(Place place) {
  if (cache_) {
    const PlaceGuard guard(place_);
    cache_->Empty(columns_, place);
  } else {
    columns_ = columns_.CopyTo(place);
  }
  place_ = place;
}

int64_t RowStorage::bytes() const {
  return columns_.bytes() + (cache_ ? cache_->frames().bytes() : 0);
}

bool RowStorage::Fits(int64_t keys, const StateNames& more_states) const {
  if (!spec_.tiering.is_limited()) return true;
  return std::max(keys, columns_.slots_in_memory()) <= CapacityWith(more_states);
}

void RowStorage::StartCache() {
  std::vector<std::string> names{std::string(kRows)};
  for (const auto& [name, initial] : states_) names.push_back(ColumnOfState(name));
  cache_ = std::make_unique<RowCache>(spec_, columns_, names);
}

void RowStorage::FitToLimit(const StateNames& more_states) {
  if (!spec_.tiering.is_limited()) return;
  const int64_t capacity = CapacityWith(more_states);
  columns_.ReserveNoSpareSlotsBeyond(cache_ ? kernels::KeyIndex::kMaxKeys : capacity);
  if (cache_) cache_->SetCapacity(columns_, capacity);
}

void RowStorage::EmptyCache() {
  if (cache_) cache_->Empty(columns_, place_);
}

void RowStorage::RequireRoomToLoad(int64_t keys, const StateNames& states) const {
  if (!cache_ || keys <= CapacityWith(states)) return;
  const int64_t bytes =
      (keys - CapacityWith(states)) * (BytesEachWith(states) + RecordLayout::kHeadBytes);
  cache_->log().file().RequireRoomFor(std::max<int64_t>(bytes - cache_->log().bytes(), 1));
}

std::optional<Tensor> RowStorage::Fetch(Span<const int64_t> slots, Access access,
                                        const Uniform& initializer, const ColumnValues& coming) {
  if (!cache_) return std::nullopt;
  const auto draw = [&](const Tensor& keys, const Tensor& frames) {
    ForEachNewColumn(initializer, coming, [&](std::string_view column, const Uniform& from) {
      const RawRows cached = (*cache_)[column];
      const Scratch<std::byte> memory(place_, keys.numel() * cached.width);
      const RawRows drawn{memory.data(), keys.numel(), cached.width};
      DrawBetween(column, from, Items(keys).data, drawn, 0, drawn.rows);
      IndexLists(place_)->CopyRows(drawn, nullptr, cached, Items(frames).data, drawn.rows);
    });
  };
  Tensor frames = cache_->Fetch(columns_, slots, access, draw);
  frames.MoveTo(place_);
  return frames;
}

RawRows RowStorage::operator[](std::string_view column) const {
  return cache_ ? (*cache_)[column] : columns_[column];
}

kernels::HalfWeights RowStorage::HalfWeightsAt(int64_t steps) const {
  if (spec_.half == Half::kNone) return {};
  const uint64_t seed = Mix(Mix(spec_.initializer.seed) + steps + 1);
  return {AsTyped<uint16_t>((*this)[kRows]).data, spec_.half, key_by_position(),
          static_cast<int64_t>(seed)};
}

Tensor RowStorage::CopyKeys(int64_t begin, int64_t end) const {
  Tensor keys(columns_.place(), DType::kInt64, {end - begin});
  CopyBytes(keys.place(), keys.raw(), keys.place(), columns_.keys() + begin, keys.bytes());
  return keys;
}

Tensor RowStorage::Gather(std::string_view column, Span<const int64_t> slots) const {
  const RowFormat format = FormatOf(spec_, column);
  if (!cache_) return StoredRows(place_, format, columns_[column]).Gather(slots);
  Tensor rows(CPUPlace(), format.dtype, {slots.size, format.width});
  if (format.half == Half::kNone) {
    cache_->Read(columns_, slots, {{std::string(column), rows.raw_rows()}});
    return rows;
  }
  const RawRows halves{rows.raw(), slots.size, format.row_bytes()};
  cache_->Read(columns_, slots, {{std::string(column), halves}});
  return StoredRows(CPUPlace(), format, halves).Copy(0, slots.size);
}

Tensor RowStorage::Copy(std::string_view column, int64_t begin, int64_t end) const {
  if (!cache_)
    return StoredRows(place_, FormatOf(spec_, column), columns_[column]).Copy(begin, end);
  std::vector<int64_t> slots(end - begin);
  std::iota(slots.begin(), slots.end(), begin);
  return Gather(column, SpanOf(slots));
}

void RowStorage::Read(Span<const int64_t> slots, const ColumnTargets& targets) const {
  ColumnTargets cached;
  for (const auto& [name, rows] : targets) {
    if (IsCached(name)) {
      cached.emplace(name, rows);
    } else {
      IndexLists(columns_.place())->CopyRows(columns_[name], slots.data, rows, nullptr, slots.size);
    }
  }
  if (!cached.empty()) cache_->Read(columns_, slots, cached);
}

int64_t RowStorage::Insert(Span<const int64_t> keys, kernels::Padding padding,
                           const Uniform& initializer, int64_t* slots, const ColumnValues& coming) {
  const int64_t at_most = columns_.FindOrInsert(keys, padding, slots);
  if (at_most == 0) return 0;
  if (cache_) {
    RowCache::MarkNew(columns_, columns_.added()->begin, columns_.added()->end);
    return at_most;
  }
  ForEachNewColumn(initializer, coming, [&](std::string_view column, const Uniform& from) {
    Draw(column, from, columns_.keys(), columns_[column], columns_.added(), at_most);
  });
  return at_most;
}

void RowStorage::Write(Span<const int64_t> slots, const ColumnValues& values) {
  ColumnValues cached;
  for (const auto& [name, rows] : values) {
    if (IsCached(name)) {
      cached.emplace(name, rows);
    } else {
      IndexLists(columns_.place())->CopyRows(rows, nullptr, columns_[name], slots.data, slots.size);
    }
  }
  for (int64_t first = 0; !cached.empty() && first < slots.size; first += cache_->capacity()) {
    const int64_t count = std::min(cache_->capacity(), slots.size - first);
    const std::optional<Tensor> frames =
        Fetch(slots.Slice(first, first + count), Access::kWrite, spec_.initializer, cached);
    for (const auto& [name, rows] : cached) {
      const PlacedRows placed(place_, CPUPlace(), {rows.row(first), count, rows.width});
      IndexLists(place_)->CopyRows(placed.rows(), nullptr, (*cache_)[name],
                                   Items(frames.value()).data, count);
    }
  }
}

void RowStorage::Forget(const Tensor& slots, FunctionRef<void()> remove) {
  cache_ ? cache_->Forget(columns_, slots, remove) : remove();
}

void RowStorage::Clear() {
  if (cache_) cache_->Clear();
  columns_.Clear();
}

void RowStorage::DrawRows(int64_t begin, int64_t end) const {
  DrawBetween(kRows, spec_.initializer, columns_.keys(), columns_[kRows], begin, end);
}

void RowStorage::AddState(const std::string& name, double initial) {
  if (!states_.contains(name)) {
    AddColumnOfState(name, initial);
    const std::string column = ColumnOfState(name);
    const RawRows rows = (*this)[column];
    DrawBetween(column, {initial, initial}, key_by_position(), rows, 0, rows.rows);
  }
  states_[name] = initial;
}

void RowStorage::ReserveStates(const StateNames& names) {
  if (cache_) return;
  for (const std::string& name : names) AddColumnOfState(name, 0);
}

void RowStorage::DropReservedStates() {
  for (const std::string& column : columns_.names()) {
    if (column.starts_with(kStatePrefix) && !states_.contains(column.substr(kStatePrefix.size()))) {
      columns_.Drop(column);
    }
  }
}

void RowStorage::SetStates(const std::map<std::string, double>& states) {
  for (const auto& [name, initial] : std::map(states_)) {
    if (states.contains(name)) continue;
    cache_ ? cache_->DropColumn(ColumnOfState(name)) : columns_.Drop(ColumnOfState(name));
    states_.erase(name);
  }
  for (const auto& [name, initial] : states) {
    if (!states_.contains(name)) AddColumnOfState(name, initial);
    states_[name] = initial;
  }
  FitToLimit({});
}

int64_t RowStorage::BytesEachWith(const StateNames& more_states) const {
  std::set<std::string> names(more_states.begin(), more_states.end());
  for (const auto& [name, initial] : states_) names.insert(name);
  int64_t bytes = spec_.format().row_bytes();
  for (const std::string& name : names) bytes += spec_.state_bytes(name);
  return bytes;
}

int64_t RowStorage::CapacityWith(const StateNames& more_states) const {
  const int64_t capacity = RowCache::CapacityFor(spec_.tiering, BytesEachWith(more_states));
  Require(capacity > 0, "a memory_limit of ", spec_.tiering.memory_limit,
          " bytes has no room for even one row of this table. For gigabytes, give text such as "
          "\"8GB\"");
  return capacity;
}

void RowStorage::AddColumnOfState(const std::string& name, double initial) {
  const std::string column = ColumnOfState(name);
  if (cache_) {
    const auto repeated = spec_.dtype == DType::kFloat32 ? Repeated<float> : Repeated<double>;
    cache_->AddColumn(column, repeated(initial, spec_.state_width(name)));
  } else if (!columns_.Has(column)) {
    columns_.Add(column, spec_.state_bytes(name));
  }
}

void RowStorage::Draw(std::string_view column, const Uniform& distribution, const int64_t* keys,
                      RawRows rows, const kernels::SlotRange* range, int64_t at_most) const {
  const bool is_weights = column == kRows;
  const auto draw_as = [&]<class Stored>(Stored /*type*/) {
    const Matrix<Stored> stored = AsTyped<Stored>(rows);
    const auto task_for = [&]<class From>(const From& chosen) -> kernels::NewRowTask {
      return kernels::DrawNewRow<Stored, From>{chosen, keys, stored};
    };
    kernels::NewRowTask task = task_for(distribution);
    if (is_weights && spec_.normal) {
      const PortableNormal& normal = *spec_.normal;
      task = spec_.normal->truncated ? task_for(TruncatedNormal{normal}) : task_for(normal);
    }
    if (kernels::TableWork* const later = Deferral::Work(); later && range == columns_.added()) {
      return later->fills.push_back({task, range, at_most, stored.width});
    }
    kernels::BackendFor(place_).table->FillNewRows(task, range, at_most, stored.width);
  };
  FormatOf(spec_, column).WithStoredType(draw_as);
}

void RowStorage::DrawBetween(std::string_view column, const Uniform& distribution,
                             const int64_t* keys, RawRows rows, int64_t begin, int64_t end) const {
  const Tensor range = Tensor::FromVector<int64_t>({begin, end}).CopyTo(place_);
  Draw(column, distribution, keys, rows, reinterpret_cast<kernels::SlotRange*>(range.raw()),
       end - begin);
}

void RowStorage::ForEachNewColumn(const Uniform& initializer, const ColumnValues& coming,
                                  FunctionRef<void(std::string_view, const Uniform&)> fill) const {
  if (!coming.contains(kRows)) fill(kRows, initializer);
  for (const auto& [name, initial] : states_) {
    if (const std::string column = ColumnOfState(name); !coming.contains(column)) {
      fill(column, {initial, initial});
    }
  }
}

const int64_t* RowStorage::key_by_position() const {
  return AsTyped<const int64_t>((*this)[KeyedColumns::kKeys]).data;
}

}  // namespace sparsefluid
