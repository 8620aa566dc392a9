// What a table's lookups have changed since its last step ended, so that a step that fails can be
// taken back: the keys that they added, the uses that they recorded and the occurrences that they
// counted. Rows need no record, since a step updates them only once nothing can fail.
//
// A step is one run, or for a PyTorch module, a run for each lookup and one for the update.
#pragma once

#include <deque>
#include <optional>

#include "paddle/table/admission_filter.h"
#include "paddle/table/spec.h"

namespace sparsefluid {

// Not synchronized. Its records name slots, so it must be cleared when a key leaves its slot.
class UndoLog {
 public:
  // The arguments of a kernels::RecordUses, and the times that it replaced.
  struct Uses {
    Tensor slots, occurrences, earlier_uses;
    bool were_counted;
  };

  struct Run {
    int64_t number;
    TableCounters counters;  // At its start.
    Tensor slot_range;       // KeyedColumns::added() at its start, so `end` was the table's size.
    std::vector<Uses> uses = {};
    std::vector<AdmissionFilter::Earlier> buckets = {};
  };

  // Returns the record of that run, which it starts if need be. It does not wait for a GPU.
  // The caller may have copied the slot range already.
  Run& RecordOf(int64_t run, const KeyedColumns& columns, const TableCounters& counters,
                Tensor slot_range = {});
  // Removes and returns the latest record, unless that is of a run before `first_run`.
  std::optional<Run> PopSince(int64_t first_run);
  void Clear();

 private:
  std::deque<Run> runs_;
  int64_t earlier_bytes_ = 0;  // Of all records but the latest.
};

}  // namespace sparsefluid
