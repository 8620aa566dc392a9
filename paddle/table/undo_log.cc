#include "paddle/table/undo_log.h"

namespace sparsefluid {
namespace {

// A module may be called in training mode for ever, with no step. So the oldest records go.
constexpr int64_t kMostRunsToUndo = 4096;
constexpr int64_t kMostBytesToUndo = int64_t{128} << 20;

int64_t BytesOf(const UndoLog::Run& run) {
  int64_t bytes = 0;
  for (const UndoLog::Uses& uses : run.uses) {
    bytes += uses.slots.bytes() + uses.occurrences.bytes() + uses.earlier_uses.bytes();
  }
  for (const auto& [slots, buckets] : run.buckets) bytes += slots.bytes() + buckets.bytes();
  return bytes;
}

}  // namespace

UndoLog::Run& UndoLog::RecordOf(int64_t run, const KeyedColumns& columns,
                                const TableCounters& counters, Tensor slot_range) {
  if (!runs_.empty() && runs_.back().number == run) return runs_.back();
  if (!slot_range.defined()) {
    const Place place = columns.place();
    slot_range = IndexLists(place).New(2);
    CopyBytes(place, slot_range.raw(), place, columns.added(), slot_range.bytes());
  }
  const int64_t latest_bytes = runs_.empty() ? 0 : BytesOf(runs_.back());
  runs_.push_back({run, counters, slot_range});
  earlier_bytes_ += latest_bytes;
  while (std::ssize(runs_) > kMostRunsToUndo || earlier_bytes_ > kMostBytesToUndo) {
    earlier_bytes_ -= BytesOf(runs_.front());
    runs_.pop_front();
  }
  return runs_.back();
}

std::optional<UndoLog::Run> UndoLog::PopSince(int64_t first_run) {
  if (runs_.empty() || runs_.back().number < first_run) return std::nullopt;
  Run latest = std::move(runs_.back());
  runs_.pop_back();
  if (!runs_.empty()) earlier_bytes_ -= BytesOf(runs_.back());
  return latest;
}

void UndoLog::Clear() {
  runs_.clear();
  earlier_bytes_ = 0;
}

}  // namespace sparsefluid
