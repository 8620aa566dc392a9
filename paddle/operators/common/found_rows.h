// From ids to rows of a fixed or growing table: the first half of every lookup.
#pragma once

#include <optional>

#include "paddle/framework/runtime/kernel_context.h"
#include "paddle/table/store.h"

namespace sparsefluid::operators {

// What a key that a growing table lacks becomes.
enum class Absent { kError, kZeros, kInserted };

struct Query {
  Span<const Argument> ids;  // Taken as one list.
  kernels::Padding padding = {};
  Absent absent = Absent::kError;
  Uniform initializer = {};
  Wanted wanted = Wanted::kRows;
};

// The lists as one, with kNoSlot for the id that is `blanked`.
Tensor JoinedIds(const KernelContext& c, Span<const Tensor> lists, kernels::Padding blanked = {});

// Null if the input is dense.
Store* StoreIn(const Argument& input);

// A growing table's rows stay pinned while it lives.
class FoundRows {
 public:
  // Rows of `owner`: by number if it is dense, and by key if it is a table.
  FoundRows(const KernelContext& c, const Argument& owner, const Query& query);

  // For each id, what an update takes, or kNoSlot for one that reads as zeros.
  const Tensor& slots() const { return slots_; }
  // Likewise, its position in `rows()`.
  const Tensor& positions() const { return pinned_ ? pinned_->positions() : slots_; }
  StoredRows rows() const { return pinned_ ? pinned_->rows() : StoredRows(dense_); }

  // [ids, width].
  Tensor Gather() const {
    const Tensor gathered = pinned_ ? pinned_->gathered() : Tensor();
    return gathered.defined() ? gathered : rows().Gather(positions().span<const int64_t>());
  }

 private:
  std::optional<PinnedRows> pinned_;
  Tensor dense_;
  Tensor slots_;
};

}  // namespace sparsefluid::operators
