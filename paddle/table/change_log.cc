#include "paddle/table/change_log.h"

namespace sparsefluid {
namespace {

constexpr std::string_view kMarks = "changes";

}  // namespace

void ChangeLog::Reserve(KeyedColumns& columns) {
  if (!columns.Has(kMarks)) columns.Add(kMarks, sizeof(kernels::Change));
}

kernels::Change* ChangeLog::marks(const KeyedColumns& columns) const {
  return baseline_.empty() ? nullptr : columns.As<kernels::Change>(kMarks);
}

void ChangeLog::Remove(KeyedColumns& columns, const Tensor& slots) {
  std::vector<int64_t> saved_keys;
  if (const kernels::Change* const changes = marks(columns)) {
    const IndexLists lists(columns.place());
    const kernels::IsBetween<kernels::Change> was_saved{changes, kernels::kSaved, kernels::kChanged,
                                                        Items(slots).data};
    const Tensor saved = lists.Take(slots, lists.Where(was_saved, 0, slots.numel()));
    saved_keys = lists.Take(columns.keys(), saved).ToVector<int64_t>();
    const size_t needed = removed_keys_.size() + saved_keys.size();
    if (needed > removed_keys_.capacity()) removed_keys_.reserve(needed + needed / 2);
  }
  columns.Remove(slots);
  removed_keys_.insert(removed_keys_.end(), saved_keys.begin(), saved_keys.end());
}

void ChangeLog::MarkSaved(const KeyedColumns& columns, const std::string& checkpoint) {
  SetBytes(columns.place(), columns[kMarks].data, kernels::kSaved, columns.size_bound());
  StopTracking();
  baseline_ = checkpoint;
}

}  // namespace sparsefluid
