#include "paddle/table/row_storage.h"

#include <utility>

namespace sparsefluid {

RowStorage::RowStorage(Place place, const TableSpec& spec) : spec_(spec), columns_(place) {
  columns_.Add(kRows, spec.format().row_bytes());
}

Tensor RowStorage::CopyKeys(int64_t begin, int64_t end) const {
  Tensor keys(place(), DType::kInt64, {end - begin});
  CopyBytes(place(), keys.raw(), place(), columns_.keys() + begin, keys.bytes());
  return keys;
}

int64_t RowStorage::Insert(Span<const int64_t> keys, kernels::Padding padding,
                           const Uniform& initializer, int64_t* slots, const ColumnValues& coming) {
  const int64_t at_most = columns_.FindOrInsert(keys, padding, slots);
  if (at_most == 0) return 0;
  const auto fill = [&](std::string_view column, const Uniform& distribution) {
    if (!coming.contains(column)) Draw(column, distribution, columns_.added(), at_most);
  };
  fill(kRows, initializer);
  for (const auto& [name, initial] : states_) fill(ColumnOfState(name), {initial, initial});
  return at_most;
}

void RowStorage::DrawRows(int64_t begin, int64_t end) const {
  DrawBetween(kRows, spec_.initializer, begin, end);
}

RawRows RowStorage::State(const std::string& name, double initial) {
  const std::string column = ColumnOfState(name);
  if (!states_.contains(name)) {
    columns_.Add(column, spec_.state_bytes(name));
    DrawBetween(column, {initial, initial}, 0, columns_.size_bound());
  }
  states_[name] = initial;
  return columns_[column];
}

void RowStorage::SetStates(std::map<std::string, double> states) {
  for (const auto& [name, initial] : std::exchange(states_, std::move(states))) {
    if (!states_.contains(name)) columns_.Drop(ColumnOfState(name));
  }
}

kernels::HalfWeights RowStorage::HalfWeightsAt(int64_t steps) const {
  if (spec_.half == Half::kNone) return {};
  const uint64_t seed = Mix(Mix(spec_.initializer.seed) + steps + 1);
  return {columns_.As<uint16_t>(kRows), spec_.half, columns_.keys(), static_cast<int64_t>(seed)};
}

void RowStorage::Draw(std::string_view column, const Uniform& distribution,
                      const kernels::SlotRange* slots, int64_t at_most) const {
  const RawRows rows = columns_[column];
  const bool is_weights = column == kRows;
  const auto draw_as = [&]<class Stored>(Stored /*type*/) {
    const Matrix<Stored> stored = AsTyped<Stored>(rows);
    const auto task_for = [&]<class From>(const From& chosen) -> kernels::NewRowTask {
      return kernels::DrawNewRow<Stored, From>{chosen, columns_.keys(), stored};
    };
    kernels::BackendFor(place()).table->FillNewRows(
        is_weights && spec_.normal ? task_for(*spec_.normal) : task_for(distribution), slots,
        at_most, stored.width);
  };
  (is_weights ? spec_.format() : RowFormat{spec_.dtype}).WithStoredType(draw_as);
}

void RowStorage::DrawBetween(std::string_view column, const Uniform& distribution, int64_t begin,
                             int64_t end) const {
  const Tensor range = Tensor::FromVector<int64_t>({begin, end}).CopyTo(place());
  Draw(column, distribution, reinterpret_cast<kernels::SlotRange*>(range.raw()), end - begin);
}

}  // namespace sparsefluid
