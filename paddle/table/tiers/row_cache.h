// The rows of a table that has outgrown its memory limit. Those of recent batches are in frames on
// the table's place, where the usual kernels read and update them. The others are in a log.
//
// The table's index is then on the host, with a column that gives each slot's home. Admission,
// eviction and the change log see only the index, so they act as they do without a limit.
#pragma once

#include <optional>

#include "paddle/base/function_ref.h"
#include "paddle/table/keyed_columns.h"
#include "paddle/table/spec.h"
#include "paddle/table/tiers/frames.h"
#include "paddle/table/tiers/spill_log.h"

namespace sparsefluid {

enum class Access {
  kLookUp,
  kLookUpToTrain,  // An update is likely to follow.
  kWrite,
};

// Not synchronized, but const calls may run at once. Every call takes the same table's index, and
// slots are on the host. A call that throws has lost no row.
class RowCache {
 public:
  // Gives rows to keys that have none yet. Both lists are on the frames' place.
  using FillNew = FunctionRef<void(const Tensor& keys, const Tensor& frames)>;

  // How many keys fit under the limit, with rows and optimizer state of that size.
  static int64_t CapacityFor(const Tiering& tiering, int64_t bytes_each);
  // Throws unless a table on that place could spill.
  static void RequireRoomToSpill(const Tiering& tiering, Place place);

  // Takes the named columns from `resident` as its frames, and leaves the rest on the host as the
  // index. Every key keeps its slot. If it throws, `resident` is as it was.
  RowCache(const TableSpec& spec, KeyedColumns& resident, const std::vector<std::string>& names);

  bool Holds(std::string_view column) const;
  // By frame, and valid until the next call that is not const.
  RawRows operator[](std::string_view column) const { return frames_[column]; }

  // Brings all those slots' rows into frames, and returns each one's frame, on the host. Throws
  // NoRoom if they do not fit together, or others cannot be spilled.
  Tensor Fetch(const KeyedColumns& index, Span<const int64_t> slots, Access access, FillNew fill);
  // Copies to the host without changing the cache. kNoSlot reads as zeros.
  void Read(const KeyedColumns& index, Span<const int64_t> slots, const ColumnTargets& to) const;
  void ReadAhead(const KeyedColumns& index, Span<const int64_t> slots) const;

  // For slots that the index has just added. They get their rows when they are first fetched.
  static void MarkNew(const KeyedColumns& index, int64_t begin, int64_t end);
  // Calls `remove`, which takes the slots out of the index, and then frees their rows.
  void Forget(const KeyedColumns& index, const Tensor& slots, FunctionRef<void()> remove);
  // For an index that has been cleared.
  void Clear();

  int64_t capacity() const { return capacity_; }
  // It spills every row if the frames take more memory than that many may.
  void SetCapacity(const KeyedColumns& index, int64_t capacity);
  // Spills every row, and starts again with no frames, on that place.
  void Empty(const KeyedColumns& index, Place place);

  // Spilled keys get `blank`. The frames' content is the caller's to fill.
  void AddColumn(const std::string& name, std::vector<std::byte> blank);
  void DropColumn(const std::string& name);

  const Frames& frames() const { return frames_; }
  const SpillLog& log() const { return log_; }
  int64_t misses() const { return misses_; }

 private:
  Place place() const { return frames_.columns().place(); }
  int64_t records_in_piece() const;
  Frames NoFrames(Place place) const;

  Tensor Bring(const KeyedColumns& index, Span<const int64_t> slots, Access access, FillNew fill);
  Tensor FindFrames(const KeyedColumns& index, Span<const int64_t> slots, Access access) const;
  std::vector<int64_t> FramesToEmptyFor(int64_t count);
  // Spills those frames, and brings those slots' rows into free ones.
  void Swap(const KeyedColumns& index, Span<const int64_t> frames, Span<const int64_t> slots,
            Access access);
  void Vacate(const KeyedColumns& index, Span<const int64_t> frames);
  void Occupy(const KeyedColumns& index, Span<const int64_t> slots, Tensor records, Access access);
  void Compact(const KeyedColumns& index);
  void Start(const KeyedColumns& index, Span<const int64_t> slots, FillNew fill);
  void DropCopy(int64_t frame) noexcept;
  Tensor RecordsOf(Span<const int64_t> frames) const;

  int64_t memory_limit_;
  SpillLog log_;
  Frames frames_;
  int64_t capacity_ = 0;
  int64_t misses_ = 0;

  // The last Fetch, if it left its rows ready for the update that will ask for the same slots.
  struct Fetched {
    Tensor slots, frames;
  };
  std::optional<Fetched> last_;
};

}  // namespace sparsefluid
