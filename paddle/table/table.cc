#include "paddle/table/table.h"

#include <glog/logging.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "paddle/platform/fork_barrier.h"
#include "paddle/table/contents.h"

namespace sparsefluid {
namespace {

TableSpec SpecFor(const Tensor& rows) {
  Require(rows.dims().rank() == 2, "a table needs a value of shape [rows, width], not ",
          rows.dims());
  return {rows.dtype(), rows.dims()[1]};
}

constexpr int64_t kMostNumbersToGather = 1 << 24;

// Decodes each row once, so that a huge bag takes no more memory than the rows that it names.
FoundKeys FindDistinct(const MappedRows& mapped, Span<const int64_t> keys, kernels::Padding padding,
                       Place place) {
  constexpr int64_t kPiece = 1024;
  Tensor positions(CPUPlace(), DType::kInt64, {keys.size});
  std::vector<float> unused_rows(kPiece * mapped.width());
  std::unordered_map<int64_t, int64_t> position_by_key;
  std::vector<int64_t> known;
  for (int64_t first = 0; first < keys.size; first += kPiece) {
    const Span<const int64_t> piece = keys.Slice(first, std::min(first + kPiece, keys.size));
    int64_t* const found = positions.data<int64_t>() + first;
    mapped.Read(piece, padding, unused_rows.data(), found);
    for (int64_t i = 0; i < piece.size; ++i) {
      if (found[i] == kernels::kNoSlot) continue;
      const auto [entry, is_new] = position_by_key.try_emplace(piece[i], std::ssize(known));
      if (is_new) known.push_back(piece[i]);
      found[i] = entry->second;
    }
  }
  Tensor rows(CPUPlace(), DType::kFloat32, {std::ssize(known), mapped.width()});
  mapped.Read(SpanOf(known), {}, rows.data<float>(), std::vector<int64_t>(known.size()).data());
  rows.MoveTo(place);
  positions.MoveTo(place);
  return {positions, positions, true, StoredRows(rows), rows, /*is_gathered=*/false};
}

}  // namespace

Table::Table(Place place, const TableSpec& spec)
    : contents_(std::make_unique<TableContents>(place, Checked(spec))) {}

Table::Table(Place place, const SelectedRows& content) : Table(place, SpecFor(content.value)) {
  contents_->height = content.height;
  contents_->storage.columns().ReplaceKeys(content.rows);
  contents_->ReplaceRows(content.value);
}

Table::Table(Place place, std::shared_ptr<const MappedRows> rows)
    : Table(place, TableSpec{DType::kFloat32, rows->width()}) {
  mapped_ = std::move(rows);
}

Table::~Table() = default;

TableContents& Table::contents() const {
  Require(!is_mapped(),
          "a compact model's table can only be looked up, and not changed, saved or "
          "listed; for those, load the model that it was made from");
  return *contents_;
}

const TableSpec& Table::spec() const { return contents_->spec(); }
Place Table::place() const { return contents_->place(); }
int64_t Table::height() const { return contents_->height; }

int64_t Table::size() const {
  if (is_mapped()) return mapped_->size();
  const std::shared_lock lock(contents_->row_mutex);
  return contents_->size();
}

uint64_t Table::layout() const {
  const std::shared_lock lock(contents_->row_mutex);
  return contents_->storage.columns().layout();
}

void Table::MoveTo(Place place) {
  if (place == this->place()) return;
  const std::unique_lock lock(contents_->row_mutex);
  contents_->MoveTo(place);
}

void Table::SetInitializer(const Uniform& uniform, const std::optional<PortableNormal>& normal) {
  const std::shared_lock no_fork(ForkBarrier::Get());
  const std::lock_guard step(contents_->step_mutex);
  const std::unique_lock lock(contents_->row_mutex);
  contents_->storage.SetInitializer(uniform, normal);
}

PinnedRows Table::Find(Span<const int64_t> keys, kernels::Padding padding, Wanted wanted) const {
  if (is_mapped()) return {{}, FindMapped(keys, padding)};  // Its rows never change.
  PinnedRows::Lock lock = std::shared_lock(contents_->row_mutex);
  if (contents_->is_tiered() && wanted == Wanted::kRows) {
    lock = {};
    lock = std::unique_lock(contents_->row_mutex);
  }
  FoundKeys found = contents_->Find(keys, padding, wanted);
  return {std::move(lock), std::move(found)};
}

FoundKeys Table::FindMapped(Span<const int64_t> keys, kernels::Padding padding) const {
  const Tensor on_host = ListOn(CPUPlace(), place(), keys);
  if (keys.size * spec().width > kMostNumbersToGather)
    return FindDistinct(*mapped_, Items(on_host), padding, place());
  Tensor rows(CPUPlace(), DType::kFloat32, {keys.size, spec().width});
  Tensor positions(CPUPlace(), DType::kInt64, {keys.size});
  mapped_->Read(Items(on_host), padding, rows.data<float>(), positions.data<int64_t>());
  rows.MoveTo(place());
  positions.MoveTo(place());
  return {positions, positions, true, StoredRows(rows), rows};
}

PinnedRows Table::FindOrInsert(Span<const int64_t> keys, kernels::Padding padding,
                               const Insertion& insertion) {
  std::unique_lock lock(contents().row_mutex);
  FoundKeys found = contents_->FindOrInsert(keys, padding, insertion);
  return {std::move(lock), std::move(found)};
}

void Table::PrepareUpdate(const std::vector<Span<const int64_t>>& slots,
                          const std::vector<std::string>& states) {
  const std::unique_lock lock(contents_->row_mutex);
  contents_->FetchForUpdate(slots, states);
}

PinnedUpdate Table::PinForUpdate(const std::vector<Span<const int64_t>>& slots,
                                 const std::vector<std::string>& states, double initial_state) {
  std::unique_lock lock(contents().row_mutex);
  const auto fetched = contents_->FetchForUpdate(slots, states);
  RowStorage& storage = contents_->storage;
  PinnedUpdate::Memory memory{place(), spec().width, storage[RowStorage::kRows],
                              storage.HalfWeightsAt(contents_->counters.steps())};
  for (const std::string& name : states) {
    storage.AddState(name, initial_state);
    memory.states.push_back(storage[RowStorage::ColumnOfState(name)]);
  }
  if (fetched) memory.positions = fetched->second;
  contents_->RecordUpdates(fetched ? std::vector{Items(fetched->first)} : slots);
  return {std::move(lock), std::move(memory)};
}

void Table::Scan(int64_t rows_each, FunctionRef<void(const Tensor&, const Tensor&)> visit) const {
  const std::shared_lock lock(contents().row_mutex);
  const RowStorage& storage = contents_->storage;
  for (int64_t begin = 0, size = contents_->size(); begin < size; begin += rows_each) {
    const int64_t end = std::min(begin + rows_each, size);
    if (contents_->is_tiered() || spec().half != Half::kNone) {
      visit(storage.CopyKeys(begin, end), storage.Copy(RowStorage::kRows, begin, end));
    } else {
      visit(Tensor::Borrow(nullptr, storage.columns().keys() + begin, place(), DType::kInt64,
                           {end - begin}),
            Tensor::Borrow(nullptr, storage[RowStorage::kRows].row(begin), place(), spec().dtype,
                           {end - begin, spec().width}));
    }
  }
}

std::vector<Standing> Table::FirstToEvict(int64_t count) {
  const std::unique_lock lock(contents_->row_mutex);
  return contents_->eviction.FirstStandings(contents_->storage.columns(), contents_->counters,
                                            count);
}

void Table::EvictBeyond(int64_t limit) {
  const std::unique_lock lock(contents_->row_mutex);
  contents_->EvictBeyond(limit);
}

std::optional<uint64_t> Table::KeepPartitions(int64_t begin, int64_t end) {
  const std::shared_lock no_fork(ForkBarrier::Get());
  const std::lock_guard step(contents_->step_mutex);
  if (!contents_->may_hold_foreign_keys) return std::nullopt;
  const std::unique_lock lock(contents_->row_mutex);
  const PlaceGuard guard(place());
  contents_->KeepPartitions(begin, end);
  return std::exchange(contents_->assigned_keys, std::nullopt);
}

StepLock::StepLock(std::vector<std::shared_ptr<Table>> tables) : tables_(std::move(tables)) {
  // Every thread locks in order of address, so that no two wait for each other.
  std::sort(tables_.begin(), tables_.end());
  tables_.erase(std::unique(tables_.begin(), tables_.end()), tables_.end());
  for (const std::shared_ptr<Table>& table : tables_) {
    locks_.emplace_back(table->contents().step_mutex);
    ++table->contents().present_run;
  }
}

StepLock::~StepLock() {
  if (std::uncaught_exceptions() == exceptions_at_start_) return;
  for (const std::shared_ptr<Table>& table : tables_) {
    try {
      TableContents& contents = table->contents();
      const std::unique_lock lock(contents.row_mutex);
      const PlaceGuard guard(table->place());
      contents.TakeBackRunsFrom(contents.present_run);
    } catch (const std::exception& error) {  // The run's own error is the one to report.
      LOG(WARNING) << "a failed step's new keys stay in their table, untrained: " << error.what();
    }
  }
}

void StepLock::FinishStep() const {
  for (const std::shared_ptr<Table>& table : tables_) {
    const std::unique_lock lock(table->contents().row_mutex);
    table->contents().FinishStep();
  }
}

}  // namespace sparsefluid
