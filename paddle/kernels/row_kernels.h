// Kernels that check ids and move rows without looking inside them. Views are in the place's own
// memory unless marked as host.
#pragma once

#include "paddle/base/views.h"
#include "paddle/kernels/math/fault.h"
#include "paddle/kernels/math/ids.h"

namespace sparsefluid::kernels {

// The first `bytes` of each row. A view that starts inside its first row picks later columns.
struct ColumnCopy {
  ConstRawRows from;
  RawRows to;
  int64_t bytes;
};

template <class Byte>
Matrix<Byte> FromColumn(Matrix<Byte> rows, int64_t offset) {
  return {rows.data + offset, rows.rows, rows.width};
}

class RowKernels {
 public:
  virtual ~RowKernels() = default;

  // Reports the first ids[i], padding aside, whose row rows[i] is outside [0, limit).
  virtual void CheckRange(Span<const int64_t> ids, Padding padding, const int64_t* rows,
                          int64_t limit, FaultSink sink) const = 0;

  // Copies lists of ids into one, with kNoSlot for padding. The list of lists is on the host.
  virtual void JoinIds(Span<const Span<const int64_t>> lists, Padding padding,
                       int64_t* out) const = 0;

  // Row i of `out` is row rows[i] of `table`, or zeros if that is out of range.
  virtual void Gather(ConstRawRows table, Span<const int64_t> rows, RawRows out) const = 0;

  // The position of each id among `ascending`, or kNoSlot.
  virtual void FindSorted(Span<const int64_t> ascending, Span<const int64_t> ids,
                          int64_t* positions) const = 0;

  // Lists the positions that do not hold padding, and returns how many. Waits on CUDA.
  virtual int64_t SkipPadding(Span<const int64_t> ids, Padding padding,
                              int64_t* positions) const = 0;

  // Groups positions by the section of their id, keeping their order within each. Section s owns
  // the ids in [host_ends[s - 1], host_ends[s]), and `rebased` counts from its start. Waits on
  // CUDA.
  virtual void GroupBySection(Span<const int64_t> ids, Span<const int64_t> host_ends,
                              int64_t* positions, int64_t* rebased, int64_t* host_counts) const = 0;

  // No two copies may write the same bytes. The list is on the host.
  virtual void CopyColumns(Span<const ColumnCopy> copies) const = 0;

  // Repeats the low `out.width` bytes of `bits`, one, four or eight, in every row.
  virtual void Fill(RawRows out, uint64_t bits) const = 0;

  virtual void Widen(Span<const int32_t> ids, int64_t* out) const = 0;
};

}  // namespace sparsefluid::kernels
