// A table's rows and optimizer state, by key. It decides nothing: it adds the keys that it is
// given. It starts resident, with all columns by slot. Once it has outgrown its memory limit it is
// tiered: the rows and state are in a RowCache, and the other columns are on the host.
#pragma once

#include <map>
#include <string>

#include "paddle/table/keyed_columns.h"
#include "paddle/table/row_format.h"
#include "paddle/table/spec.h"
#include "paddle/table/tiers/row_cache.h"

namespace sparsefluid {

using StateNames = std::vector<std::string>;

// Not synchronized. `place()` must be the current one. Keys and slots are on `columns().place()`.
class RowStorage {
 public:
  static constexpr std::string_view kRows = "rows";
  static std::string ColumnOfState(const std::string& name) { return "state." + name; }
  // For the rows, or a state's column.
  static RowFormat FormatOf(const TableSpec& spec, std::string_view column);

  RowStorage(Place place, const TableSpec& spec);

  const TableSpec& spec() const { return spec_; }
  void SetInitializer(const Uniform& uniform, const std::optional<NormalRows>& normal) {
    spec_.initializer = uniform;
    spec_.normal = normal;
  }
  Place place() const { return place_; }
  void MoveTo(Place place);
  int64_t bytes() const;
  // Eviction and the change log keep their columns here too, so that those move with the keys.
  KeyedColumns& columns() { return columns_; }
  const KeyedColumns& columns() const { return columns_; }

  bool Has(std::string_view column) const { return columns_.Has(column) || IsCached(column); }

  // The memory limit.

  const RowCache* cache() const { return cache_.get(); }  // Null while it is resident.
  // Whether it could stay resident with that many keys, and with those states too.
  bool Fits(int64_t keys, const StateNames& more_states = {}) const;
  void StartCache();
  // Leaves room under the limit for those states too.
  void FitToLimit(const StateNames& more_states);
  // These two do nothing while it is resident.
  void EmptyCache();
  // Throws unless the disk could hold that many keys, in place of the present ones.
  void RequireRoomToLoad(int64_t keys, const StateNames& states) const;

  // Rows where kernels use them. A position is a row's place in these views.

  // Returns the slots' positions, on `place()`, or nothing if those are the slots themselves. A key
  // that was inserted while tiered is drawn now, except for the columns that are `coming`.
  std::optional<Tensor> Fetch(Span<const int64_t> slots, Access access, const Uniform& initializer,
                              const ColumnValues& coming = {});
  RawRows operator[](std::string_view column) const;
  StoredRows rows() const { return {place(), spec_.format(), (*this)[kRows]}; }
  // The rows as an update sees them after that many steps. Null unless they are stored as halves.
  kernels::HalfWeights HalfWeightsAt(int64_t steps) const;

  // Copies, on `columns().place()`, which leave the cache as it is.

  Tensor CopyKeys(int64_t begin, int64_t end) const;
  // Both decode the rows, or a state's column. kNoSlot reads as zeros.
  Tensor Gather(std::string_view column, Span<const int64_t> slots) const;
  Tensor Copy(std::string_view column, int64_t begin, int64_t end) const;
  void Read(Span<const int64_t> slots, const ColumnTargets& targets) const;

  // Changes.

  // Writes each key's slot, after adding the missing keys with new rows and states. Columns that
  // are `coming` from the caller are not filled. Returns a bound on the number added, whose slots
  // are `*columns().added()`.
  int64_t Insert(Span<const int64_t> keys, kernels::Padding padding, const Uniform& initializer,
                 int64_t* slots, const ColumnValues& coming = {});
  // The slots must differ, and the values be beside them.
  void Write(Span<const int64_t> slots, const ColumnValues& values);
  // Calls `remove`, which takes the slots out of `columns()`, and frees what else they had.
  void Forget(const Tensor& slots, FunctionRef<void()> remove);
  void Clear();
  // Gives those slots the rows that their keys would start with. It must be resident.
  void DrawRows(int64_t begin, int64_t end) const;

  // Optimizer state.

  // Creates it on first use. Keys that lack it start with `initial`.
  void AddState(const std::string& name, double initial);
  // Each one's initial value.
  const std::map<std::string, double>& states() const { return states_; }
  // Takes a resident table's memory for those states, so that SetStates needs none.
  void ReserveStates(const StateNames& names);
  void DropReservedStates();
  // Drops all other states. The content of new ones is the caller's to fill.
  void SetStates(const std::map<std::string, double>& states);

 private:
  bool IsCached(std::string_view column) const { return cache_ && cache_->Holds(column); }
  int64_t BytesEachWith(const StateNames& more_states) const;
  int64_t CapacityWith(const StateNames& more_states) const;
  void AddColumnOfState(const std::string& name, double initial);
  // `keys` and `rows` are by position, and `range` chooses among them.
  void Draw(std::string_view column, const Uniform& distribution, const int64_t* keys, RawRows rows,
            const kernels::SlotRange* range, int64_t at_most) const;
  void DrawBetween(std::string_view column, const Uniform& distribution, const int64_t* keys,
                   RawRows rows, int64_t begin, int64_t end) const;
  // Calls `fill` for each column of a new key that is not `coming`.
  void ForEachNewColumn(const Uniform& initializer, const ColumnValues& coming,
                        FunctionRef<void(std::string_view, const Uniform&)> fill) const;
  const int64_t* key_by_position() const;

  TableSpec spec_;
  Place place_;
  KeyedColumns columns_;
  std::unique_ptr<RowCache> cache_;
  std::map<std::string, double> states_;
};

}  // namespace sparsefluid
