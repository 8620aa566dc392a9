#include "paddle/table/table.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "paddle/platform/fork_barrier.h"
#include "paddle/table/contents.h"
#include "paddle/table/piece.h"

namespace sparsefluid {
namespace {

TableSpec SpecFor(const Tensor& rows) {
  Require(rows.dims().rank() == 2, "a table needs a value of shape [rows, width], not ",
          rows.dims());
  return {rows.dtype(), rows.dims()[1]};
}

}  // namespace

Table::Table(Place place, const TableSpec& spec)
    : contents_(std::make_unique<TableContents>(place, Checked(spec))) {}

Table::Table(Place place, const SelectedRows& content) : Table(place, SpecFor(content.value)) {
  contents_->height = content.height;
  contents_->storage.columns().ReplaceKeys(content.rows);
  contents_->ReplaceRows(content.value);
}

Table::~Table() = default;

std::shared_ptr<Table> Table::Of(const std::shared_ptr<Store>& store) {
  std::shared_ptr<Table> table = std::dynamic_pointer_cast<Table>(store);
  if (store && !table) FailAsReadOnly();
  return table;
}

const TableSpec& Table::spec() const { return contents_->spec(); }
Place Table::place() const { return contents_->place(); }
int64_t Table::height() const { return contents_->height; }

int64_t Table::size() const {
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

void Table::SetInitializer(const Uniform& uniform, const std::optional<NormalRows>& normal) {
  const std::shared_lock no_fork(ForkBarrier::Get());
  const std::lock_guard step(contents_->step_mutex);
  const std::unique_lock lock(contents_->row_mutex);
  contents_->storage.SetInitializer(uniform, normal);
}

PinnedRows Table::Find(Span<const int64_t> keys, kernels::Padding padding, Wanted wanted) const {
  PinnedRows::Lock lock = contents_->LockToFind(wanted);
  FoundKeys found = contents_->Find(keys, padding, wanted);
  return {std::move(lock), std::move(found)};
}

PinnedRows Table::FindOrInsert(Span<const int64_t> keys, kernels::Padding padding,
                               const Insertion& insertion) {
  std::unique_lock lock(contents_->row_mutex);
  FoundKeys found = contents_->FindOrInsert(keys, padding, insertion);
  return {std::move(lock), std::move(found)};
}

void Table::PrepareUpdate(const Slots& slots, const Names& states) {
  const std::unique_lock lock(contents_->row_mutex);
  contents_->FetchForUpdate(slots, states);
}

void Table::Scan(int64_t rows_each, FunctionRef<void(const Tensor&, const Tensor&)> visit) const {
  const std::shared_lock lock(contents_->row_mutex);
  const RowStorage& storage = contents_->storage;
  ForEachRange(contents_->size(), rows_each, [&](int64_t begin, int64_t end) {
    if (contents_->is_tiered() || spec().half != Half::kNone) {
      visit(storage.CopyKeys(begin, end), storage.Copy(RowStorage::kRows, begin, end));
    } else {
      visit(Tensor::Borrow(nullptr, storage.columns().keys() + begin, place(), DType::kInt64,
                           {end - begin}),
            Tensor::Borrow(nullptr, storage[RowStorage::kRows].row(begin), place(), spec().dtype,
                           {end - begin, spec().width}));
    }
  });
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
