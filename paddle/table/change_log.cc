#include "paddle/table/change_log.h"

#include <algorithm>
#include <utility>

namespace sparsefluid {
namespace {

constexpr std::string_view kMarks = "changes";
constexpr int64_t kRemovalsToKeep = 1 << 20;  // For an idle cursor, beyond one for each key.

void Clear(const KeyedColumns& columns, kernels::Change bits) {
  IndexLists(columns.place())
      ->ForEach(kernels::ClearMarks{columns.As<kernels::Change>(kMarks), bits},
                columns.size_bound(), sizeof(kernels::Change));
}

void MakeRoom(std::vector<int64_t>& log, size_t more) {
  const size_t needed = log.size() + more;
  if (needed > log.capacity()) log.reserve(needed + needed / 2);
}

}  // namespace

void ChangeLog::Reserve(KeyedColumns& columns) {
  if (!columns.Has(kMarks)) columns.Add(kMarks, sizeof(kernels::Change));
}

bool ChangeLog::tracks_a_cursor() const {
  return std::ranges::any_of(cursors_, &Cursor::is_tracked);
}

kernels::Change* ChangeLog::marks(const KeyedColumns& columns) const {
  return baseline_.empty() && !tracks_a_cursor() ? nullptr : columns.As<kernels::Change>(kMarks);
}

int64_t ChangeLog::bytes() const {
  int64_t keys = std::ssize(removed_keys_);
  for (const Cursor& cursor : cursors_) keys += std::ssize(cursor.removed_keys);
  return keys * int64_t{sizeof(int64_t)};
}

void ChangeLog::Remove(KeyedColumns& columns, const Tensor& slots) {
  const IndexLists lists(columns.place());
  std::vector<int64_t> saved_keys, all_keys;
  if (!baseline_.empty()) {
    const kernels::HasMark was_saved{marks(columns), kernels::kNeverSaved, false,
                                     Items(slots).data};
    const Tensor saved = lists.Take(slots, lists.Where(was_saved, 0, slots.numel()));
    saved_keys = lists.Take(columns.keys(), saved).ToVector<int64_t>();
    MakeRoom(removed_keys_, saved_keys.size());
  }
  if (tracks_a_cursor()) all_keys = lists.Take(columns.keys(), slots).ToVector<int64_t>();
  for (Cursor& cursor : cursors_) {
    if (std::ssize(cursor.removed_keys) > columns.size_bound() + kRemovalsToKeep) cursor = {true};
    if (cursor.is_tracked) MakeRoom(cursor.removed_keys, all_keys.size());
  }
  columns.Remove(slots);
  removed_keys_.insert(removed_keys_.end(), saved_keys.begin(), saved_keys.end());
  for (auto& [is_open, is_tracked, log] : cursors_) {
    if (is_tracked) log.insert(log.end(), all_keys.begin(), all_keys.end());
  }
}

void ChangeLog::StopTracking() {
  baseline_.clear();
  removed_keys_ = std::vector<int64_t>();
  for (Cursor& cursor : cursors_) cursor = {cursor.is_open};
}

void ChangeLog::MarkSaved(const KeyedColumns& columns, const std::string& checkpoint) {
  const PlaceGuard guard(columns.place());
  Clear(columns, kernels::kChanged | kernels::kNeverSaved);
  removed_keys_ = std::vector<int64_t>();
  baseline_ = checkpoint;
}

std::optional<int> ChangeLog::OpenCursor() {
  auto* const free = std::ranges::find(cursors_, false, &Cursor::is_open);
  if (free == cursors_.end()) return std::nullopt;
  free->is_open = true;
  return static_cast<int>(free - cursors_.begin());
}

std::optional<ChangedKeys> ChangeLog::Advance(KeyedColumns& columns, int cursor) {
  const auto bit = static_cast<kernels::Change>(4 << cursor);
  Cursor& own = cursors_[cursor];
  Reserve(columns);
  std::optional<ChangedKeys> changed;
  if (own.is_tracked) {
    const IndexLists lists(columns.place());
    const Tensor slots = lists.Where(kernels::HasMark{marks(columns), bit}, 0, columns.size());
    changed = {lists.Take(columns.keys(), slots).ToVector<int64_t>(),
               std::exchange(own.removed_keys, {})};
  }
  Clear(columns, bit);
  own.is_tracked = true;
  return changed;
}

}  // namespace sparsefluid
