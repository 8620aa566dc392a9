// The growing table: rows found by key, where every 64-bit value is a key. It decides which keys
// come and go, and remembers what has changed since its latest checkpoint.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "paddle/platform/fair_lock.h"
#include "paddle/table/admission_filter.h"
#include "paddle/table/eviction_queue.h"
#include "paddle/table/spec.h"
#include "paddle/tensor/selected_rows.h"

namespace sparsefluid {

struct TableCounters {
  // A time is the number of finished steps, above the number of uses within the present one.
  static constexpr int kUseBits = 28;

  int64_t time = 0;
  int64_t refused = 0;  // Sightings that read as zeros, for want of `min_count`.
  int64_t evicted = 0;
  int64_t erased = 0;

  int64_t steps() const { return time >> kUseBits; }
};

// How a list of keys, one for each rank that has it, stands for the joined batch of a job.
struct KeyTallies {
  const int64_t* sightings = nullptr;  // How often each occurs there.
  const int64_t* last_seen = nullptr;  // At which position it last does.
  int64_t length = 0;                  // Of that batch.
};

// Not synchronized by itself; a TableHandle is. Hold `mutex()`, shared for const members and
// exclusive for the rest. Slots move only under `turn()`, which a step holds from start to end.
// framework/scope_hold.h has the order of all locks.
// Views and tensors are on `place()`, which must be the current one.
class Table {
 public:
  static constexpr std::string_view kRows = "rows";
  static std::string ColumnOfState(const std::string& name) { return "state." + name; }
  // Content for some of the columns, by name.
  using Content = std::map<std::string, ConstRawRows, std::less<>>;

  Table(Place place, const TableSpec& spec);
  // Throws if a key repeats.
  Table(Place place, const SelectedRows& content);

  FairLock& mutex() const { return mutex_; }
  std::mutex& turn() const { return turn_; }

  Place place() const { return columns_.place(); }
  void MoveTo(Place place);
  const TableSpec& spec() const { return spec_; }  // Needs no lock.
  int64_t height() const { return height_; }       // Nor does this.
  void set_height(int64_t height) { height_ = height; }
  int64_t size() const { return columns_.size(); }
  int64_t bytes() const;
  const TableCounters& counters() const { return counters_; }
  const KeyedColumns& columns() const { return columns_; }

  // A training step.

  // As KeyIndex::Find, but absent keys that the policy admits get rows from `initializer`.
  void FindOrInsert(Span<const int64_t> keys, kernels::Padding padding, const Uniform& initializer,
                    int64_t* slots, const KeyTallies& tallies = {});
  // A column of the optimizer's, created on first use. Keys that lack it start with `initial`.
  RawRows State(const std::string& name, double initial);
  const std::map<std::string, double>& states() const { return states_; }
  // The rows as an update of this step sees them. Null unless they are stored as halves.
  kernels::HalfWeights half_weights() const;
  void NoteUpdates(const std::vector<Span<const int64_t>>& slots);
  // Counts the step, and drops the keys that the policy says must go.
  void FinishStep();

  // Reading and editing.

  // Both in slot order.
  Tensor CopyKeys() const;
  Tensor CopyRows() const { return CopyRows(0, size()); }
  Tensor CopyRows(int64_t begin, int64_t end) const;
  // With zeros for kNoSlot.
  Tensor RowsAt(Span<const int64_t> slots) const;

  // Adds or overwrites keys, which must differ, whatever the policy. That counts as a use.
  void Assign(Span<const int64_t> keys, const Tensor& rows);
  void Put(Span<const int64_t> keys, const Content& content);
  // Returns how many of the keys there were.
  int64_t Erase(Span<const int64_t> keys);
  void EvictBeyondMaxKeys();

  // One rank's part of a table.

  // When its least recently used keys were last used: at most `count`, and one if there is any.
  std::vector<int64_t> OldestTimes(int64_t count);
  void EvictBeyond(int64_t limit);
  // Forgets all keys outside those partitions, as if it had never had them.
  void KeepPartitions(int64_t begin, int64_t end);
  // Whether keys have been put in since then. The turn is lock enough.
  bool may_have_strays() const { return may_have_strays_; }

  // The two halves of replacing the content, in either order. Rows stay in their slots, and spare
  // ones wait there for keys. New keys drop the optimizer state, which described the old ones.
  void ReplaceKeys(const Tensor& keys);
  void ReplaceRows(const Tensor& rows);

 private:
  friend class TableLoader;
  friend class TableSaver;
  static constexpr std::string_view kChanges = "changes";

  // What an incremental checkpoint adds to. The column kChanges tells the rest.
  struct Baseline {
    std::string checkpoint;
    std::vector<int64_t> removed_since;
  };

  kernels::SlotNotes notes() const;
  void Insert(Span<const int64_t> keys, kernels::Padding padding, const Uniform& initializer,
              int64_t* slots, const Content& coming = {});
  void Admit(Span<const int64_t> keys, kernels::Padding padding, const Uniform& initializer,
             int64_t* slots, const int64_t* sightings);
  void Draw(std::string_view column, const Uniform& distribution, const kernels::SlotRange* slots,
            int64_t at_most) const;
  void DrawBetween(std::string_view column, const Uniform& distribution, int64_t begin,
                   int64_t end) const;
  Tensor AsStored(const Tensor& rows) const;
  void NoteUses(Span<const int64_t> slots, const KeyTallies& tallies = {});
  void Remove(const Tensor& slots, int64_t& counter);
  void Evict(FunctionRef<Tensor()> choose);
  void MarkSaved(const std::string& checkpoint);

  mutable FairLock mutex_;
  mutable std::mutex turn_;
  TableSpec spec_;
  std::atomic<int64_t> height_ = 0;
  TableCounters counters_;

  KeyedColumns columns_;
  std::map<std::string, double> states_;  // Each one's initial value.
  std::optional<WaitingRoom> waiting_;
  EvictionQueue oldest_;
  Baseline baseline_;
  int64_t spare_until_ = 0;  // Slots before this hold rows from ReplaceRows, even without a key.
  bool may_have_strays_ = true;
};

}  // namespace sparsefluid
