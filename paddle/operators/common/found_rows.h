// From ids to rows of a fixed or growing table: the first half of every lookup.
#pragma once

#include <mutex>
#include <optional>

#include "paddle/framework/runtime/kernel_context.h"
#include "paddle/table/table.h"

namespace sparsefluid::operators {

// What a key that a growing table lacks becomes.
enum class Absent { kError, kZeros, kInserted };

struct Query {
  Span<const Argument> ids;  // Taken as one list.
  kernels::Padding padding = {};
  Absent absent = Absent::kError;
  Uniform initializer = {};
  KeyTallies tallies = {};  // With just one list.
};

// The lists as one, with kNoSlot for the id that is `blanked`.
Tensor JoinedIds(const KernelContext& c, const std::vector<Tensor>& lists,
                 kernels::Padding blanked = {});

// The slots of `keys`, the query's ids, without inserting any. The caller holds the table's lock.
Tensor FindSlots(const KernelContext& c, const Argument& owner, const Table& table,
                 const Tensor& keys, const Query& query);

// Holds the table's lock while it lives.
class FoundRows {
 public:
  // Rows of the dense `owner` by number if `table` is null, or else of `table` by key.
  FoundRows(const KernelContext& c, const Argument& owner, Table* table, const Query& query);

  // The rows, unless the table stores them as halves.
  std::optional<RawRows> memory() const;
  // For each id, its row of `memory()`, or kNoSlot for one that reads as zeros.
  const Tensor& slots() const { return slots_; }

  // [ids, width], for all the slots or for some.
  Tensor Gather() const { return Gather(slots_.span<const int64_t>()); }
  Tensor Gather(Span<const int64_t> slots) const;

 private:
  const KernelContext& c_;
  std::shared_lock<FairLock> reading_;
  std::unique_lock<FairLock> growing_;
  const Table* table_;
  Tensor dense_;
  Tensor slots_;
};

}  // namespace sparsefluid::operators
