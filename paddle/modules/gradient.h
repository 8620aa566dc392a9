// A growing table's gradient where no program holds it, from the backward passes until it is
// cleared. The place of a call must be the current one.
#pragma once

#include <memory>
#include <vector>

#include "paddle/kernels/merge_kernels.h"
#include "paddle/table/store.h"

namespace sparsefluid::modules {

// One lookup's keys, and where it found them.
struct FoundBatch {
  Tensor keys;
  // Valid while the table has that layout. A key with kNoSlot read as zeros, and takes no gradient
  // even if it gets a row later. Undefined if the keys have not been searched for.
  Tensor slots = {};
  uint64_t layout = 0;
  bool may_lack_rows = false;  // Whether any slot may be kNoSlot.

  kernels::Pooling pooling = kernels::Pooling::kNone;
  Tensor offsets = {};
  int64_t longest_bag = 0;
  Tensor weights = {};  // Perhaps one for each key of a pooled batch.

  kernels::Bags bags() const;
  int64_t result_rows() const { return offsets.defined() ? offsets.numel() - 1 : keys.numel(); }
  // Sets `values[i]` to kNoSlot for each key i that read as zeros.
  void BlankMissing(int64_t* values) const;
};

// The gradient of one lookup's result. A mean's has been divided by the lengths of the bags.
struct GradientPart {
  FoundBatch batch;
  Tensor rows;
  bool is_screened = false;  // Whether its numbers are known to be finite, and far from overflow.

  // With `ids` in place of the keys.
  template <class T>
  kernels::SparseRows<T> RowsFor(const Tensor& ids) const {
    return {ids.span<const int64_t>(), rows.data<T>(), batch.bags(),
            batch.weights.defined() ? batch.weights.data<T>() : nullptr};
  }
};

using Part = std::shared_ptr<const GradientPart>;

// A table and some parts of its gradient, which stay as they are while a call works on them.
struct TableParts {
  std::shared_ptr<Store> table;
  std::vector<Part> parts;
};

// Returns the part on the table's place and in its type, which may have changed since the lookup.
Part SuitedTo(const Store& table, Part part);

// Returns, for each table, one part with the distinct keys, in an order that repeats, and their
// sums. Some norms refuse an empty tensor, so with no keys it has a row of zeros for a key that has
// no slot.
std::vector<GradientPart> Merge(Place place, Span<const TableParts> gradients);

// The parts as they came, or merged into one. Not synchronized.
class AccumulatedGradient {
 public:
  // A zeroed gradient has no parts, but counts as a step of the optimizer.
  bool exists() const { return !parts_.empty() || is_zeroed_; }
  bool is_zeroed() const { return is_zeroed_; }
  bool is_merged() const { return is_merged_; }
  const std::vector<Part>& parts() const { return parts_; }
  int64_t passes() const { return passes_; }  // Since it was cleared.

  // Whether to merge it before a part of that backward pass is added, to bound its memory.
  bool IsDueForMerge(int64_t backward_pass) const;
  void Add(Part part, int64_t backward_pass);
  // Puts `merged` in place of the first parts, if those are still `sources`.
  void Replace(const std::vector<Part>& sources, Part merged);
  void Zero();
  void Clear();

 private:
  std::vector<Part> parts_;
  bool is_zeroed_ = false, is_merged_ = false;
  int64_t passes_ = 0, latest_pass_ = -1;
  int64_t merged_keys_ = 0, unmerged_keys_ = 0, unmerged_passes_ = 0;
};

}  // namespace sparsefluid::modules
