// Kernels that serve any number of tables, of any widths, in one parallel loop or one launch of
// each. They give the bits of the kernels for one table. All lists are on the host.
#pragma once

#include <vector>

#include "paddle/kernels/key_index.h"
#include "paddle/kernels/math/many_tables/batch_copies.h"
#include "paddle/kernels/math/new_rows.h"
#include "paddle/kernels/math/table_tasks.h"
#include "paddle/kernels/merge_kernels.h"
#include "paddle/kernels/pool_kernels.h"
#include "paddle/platform/place.h"

namespace sparsefluid::kernels {

// The calls that tables would make on a GPU one by one, held back so that they can share launches.
// No call has a result that the host waits for. They are made in the order of these members.
struct TableWork {
  // KeyIndex::Find, or with `latest`, a FindOrInsert that has made its room. It has some keys.
  struct Search {
    const KeyIndex* index;
    Span<const int64_t> keys;
    Padding padding;
    int64_t* slots;
    SlotRange* latest = nullptr;
    int64_t* key_by_slot = nullptr;
  };
  // TableKernels::FillNewRows.
  struct Fill {
    NewRowTask task;
    const SlotRange* added;
    int64_t at_most, width;
  };
  // TableKernels::ForEach.
  template <class Task>
  struct Loop {
    Task task;
    int64_t count;
  };

  std::vector<Search> searches;  // In different indexes.
  std::vector<Fill> fills;
  std::vector<Loop<InitMetadata>> new_metadata;
  std::vector<Loop<RecordUses>> uses;
};

class ManyKeyKernels {
 public:
  virtual ~ManyKeyKernels() = default;

  virtual void CopyIds(Span<const IdCopy> copies) const = 0;
  // Writes an entry of `host_sizes` for each copy. On CUDA it waits, if any has given starts.
  virtual void CopyOffsets(Span<const OffsetCopy> copies, BagSizes* host_sizes) const = 0;
};

// What only a GPU needs. The CPU gives each table to a thread instead.
class TableWorkKernels {
 public:
  virtual ~TableWorkKernels() = default;

  // Also sets added[i] to what the insertion searches[i] leaves in its `latest`.
  virtual void Run(const TableWork& work, SlotRange* added) const = 0;
};

template <class T>
struct TableLookup {
  StoredMatrix<T> table;
  Lookup<T> lookup;
  int64_t stride;  // From one row of the output to the next, so that lookups can share a matrix.

  int64_t width() const {
    return std::visit([](auto rows) { return rows.width; }, table);
  }
};

// The arguments of MergeKernels::UpdateRows.
template <class T>
struct RowUpdate {
  std::vector<SparseRows<T>> gradient;
  UpdateRule<T> rule;
  UpdateTarget<T> target;
};

template <class T>
class ManyRowKernels {
 public:
  virtual ~ManyRowKernels() = default;

  virtual void LookUp(Span<const TableLookup<T>> lookups) const = 0;
  // If the sink has a cell, it is told of any copied number that is a NaN or beyond ±`limit`.
  virtual void CopyRows(Span<const RowCopy<T>> copies, T limit, FaultSink sink) const = 0;
  // No two updates may share a weight or a state.
  virtual void UpdateRows(Span<const RowUpdate<T>> updates) const = 0;
};

// Whether one call of PoolKernels::LookUp can make both: they read one table, and write no gaps.
template <class T>
bool CanShareACall(const TableLookup<T>& a, const TableLookup<T>& b) {
  const auto memory_of = [](auto rows) -> const void* { return rows.data; };
  return std::visit(memory_of, a.table) == std::visit(memory_of, b.table) &&
         a.stride == a.width() && b.stride == b.width() && a.stride == b.stride;
}

// Makes one lookup, or some that can share a call, with the kernels for one table.
template <class T>
void LookUpInOneTable(Place place, Span<const TableLookup<T>> lookups);

}  // namespace sparsefluid::kernels
