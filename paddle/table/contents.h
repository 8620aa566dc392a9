// What is inside a Table: its parts, its two locks, and the operations that span several parts.
// Only the files of this folder include it.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "paddle/table/admission_filter.h"
#include "paddle/table/change_log.h"
#include "paddle/table/eviction.h"
#include "paddle/table/fluid_setters.h"
#include "paddle/table/row_storage.h"
#include "paddle/table/store.h"

namespace sparsefluid {

// It takes no lock itself. Hold `row_mutex`, shared to read and exclusive to write, and hold
// `step_mutex` too to add or remove keys. Views and tensors are on `place()`, which must be the
// current one.
class TableContents {
 public:
  TableContents(Place place, const TableSpec& spec);

  const TableSpec& spec() const { return storage.spec(); }
  Place place() const { return storage.place(); }
  int64_t size() const { return storage.columns().size(); }
  int64_t bytes() const;
  void MoveTo(Place place);

  // A training step.

  // Writes each key's slot. Missing keys that the policy admits get rows from `initializer`.
  void FindOrInsert(Span<const int64_t> keys, kernels::Padding padding, const Uniform& initializer,
                    int64_t* slots, const UseCounts& use_counts);
  void RecordUpdates(const std::vector<Span<const int64_t>>& slots);
  // Counts the step, and drops the keys that the policy says must go.
  void FinishStep();
  // Forgets the keys in the slots from `count` on, which are the newest.
  void KeepFirst(int64_t count);

  // Editing.

  // Both add or overwrite keys, which must differ, whatever the policy. That counts as a use.
  void Assign(Span<const int64_t> keys, const Tensor& rows);
  void Put(Span<const int64_t> keys, const ColumnValues& values);
  // Returns how many of the keys there were.
  int64_t Erase(Span<const int64_t> keys);
  void EvictBeyond(int64_t limit);
  void EvictBeyondMaxKeys();
  void KeepPartitions(int64_t begin, int64_t end);
  void ReplaceKeys(const Tensor& keys);
  void ReplaceRows(const Tensor& rows);

  // Checkpoints.

  void MarkSaved(const std::string& checkpoint);
  // Removes every key and count, and keeps the memory.
  void Clear();

  mutable FairLock row_mutex;
  std::mutex step_mutex;

  RowStorage storage;
  std::optional<AdmissionFilter> admission;  // With `min_count`.
  Eviction eviction;
  ChangeLog changes;
  FluidSetters setters;

  TableCounters counters;
  std::atomic<int64_t> height = 0;  // Needs no lock.
  // True if keys were assigned or loaded since the last KeepPartitions. Requires only `step_mutex`.
  bool may_hold_foreign_keys = true;

 private:
  kernels::SlotMetadata metadata() const;
  void Insert(Span<const int64_t> keys, kernels::Padding padding, const Uniform& initializer,
              int64_t* slots, const ColumnValues& coming = {});
  void InsertAdmitted(Span<const int64_t> keys, kernels::Padding padding,
                      const Uniform& initializer, int64_t* slots, const int64_t* occurrences);
  void RecordUses(Span<const int64_t> slots, const UseCounts& use_counts = {});
  // Returns how many slots there were.
  int64_t Remove(const Tensor& slots);
};

}  // namespace sparsefluid
