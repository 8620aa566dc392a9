// Searches and updates of many tables in one call. The CPU gives each table to a thread. On a GPU
// they share each launch, except for the tables that have bounds, `min_count` or a memory limit.
//
// The place must be the current one. Both calls take the tables' row mutexes in order of address.
// A table that is named several times is served in that order.
#pragma once

#include <optional>

#include "paddle/kernels/many_table_kernels.h"
#include "paddle/table/store.h"

namespace sparsefluid {

// What both calls throw for the failure of one entry in their list.
struct TableError : Error {
  TableError(int64_t number, const Error& error) : Error(error), entry(number) {}
  int64_t entry;
};

// The arguments of Store::Find, or with an insertion, which requires a StepLock, of FindOrInsert.
struct TableSearch {
  Store* table;
  Span<const int64_t> keys;
  kernels::Padding padding = {};
  std::optional<Insertion> insertion = {};
  Wanted wanted = Wanted::kRows;
};

struct SearchResult {
  int64_t search;  // Its position in the list.
  std::optional<PinnedRows> found;
};

// Calls `use` with the results, whose rows stay pinned until it returns. One call has them all,
// unless a table is named twice.
void FindTogether(Place place, Span<const TableSearch> searches,
                  FunctionRef<void(Span<const SearchResult>)> use);

// An update of a table's rows, which counts as a use of them.
template <class T>
struct TableUpdate {
  Store* table;  // Null for a fixed table, whose `rows.target` is complete.
  // The gradient's ids are slots. The target needs only its gate and decay.
  kernels::RowUpdate<T> rows;
  // Each is created on first use, and a key that lacks it starts with `initial_state`.
  Store::Names states = {};
  double initial_state = 0;
};

// Requires a StepLock. It consumes the updates.
template <class T>
void UpdateTogether(Place place, Span<TableUpdate<T>> updates);

}  // namespace sparsefluid
