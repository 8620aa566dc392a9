// A table's rows and optimizer state, by key. It decides nothing: it adds the keys that it is
// given.
#pragma once

#include <map>
#include <string>

#include "paddle/table/keyed_columns.h"
#include "paddle/table/row_format.h"
#include "paddle/table/spec.h"

namespace sparsefluid {

// Bytes for some of a table's columns, by name.
using ColumnValues = std::map<std::string, ConstRawRows, std::less<>>;

// Not synchronized. Views and tensors are on `place()`, which must be the current one.
class RowStorage {
 public:
  static constexpr std::string_view kRows = "rows";
  static std::string ColumnOfState(const std::string& name) { return "state." + name; }

  RowStorage(Place place, const TableSpec& spec);

  const TableSpec& spec() const { return spec_; }
  void SetInitializer(const Uniform& uniform, const std::optional<PortableNormal>& normal) {
    spec_.initializer = uniform;
    spec_.normal = normal;
  }
  Place place() const { return columns_.place(); }
  // Eviction and the change log keep their columns here too, so that those move with the rows.
  KeyedColumns& columns() { return columns_; }
  const KeyedColumns& columns() const { return columns_; }

  StoredRows rows() const { return {place(), spec_.format(), columns_[kRows]}; }
  // In slot order.
  Tensor CopyKeys(int64_t begin, int64_t end) const;

  // Writes each key's slot, after adding the missing keys with new rows and states. Columns that
  // are `coming` from the caller are not filled. Returns a bound on the number added, whose slots
  // are `*columns().added()`.
  int64_t Insert(Span<const int64_t> keys, kernels::Padding padding, const Uniform& initializer,
                 int64_t* slots, const ColumnValues& coming = {});
  // Gives those slots the rows that their keys would start with.
  void DrawRows(int64_t begin, int64_t end) const;

  // A column of the optimizer's, created on first use. Keys that lack it start with `initial`.
  RawRows State(const std::string& name, double initial);
  // Each one's initial value.
  const std::map<std::string, double>& states() const { return states_; }
  // Drops all other states. The columns of these must exist, and are the caller's to fill.
  void SetStates(std::map<std::string, double> states);

  // The rows as an update sees them after that many steps. Null unless they are stored as halves.
  kernels::HalfWeights HalfWeightsAt(int64_t steps) const;

 private:
  void Draw(std::string_view column, const Uniform& distribution, const kernels::SlotRange* slots,
            int64_t at_most) const;
  void DrawBetween(std::string_view column, const Uniform& distribution, int64_t begin,
                   int64_t end) const;

  TableSpec spec_;
  KeyedColumns columns_;
  std::map<std::string, double> states_;
};

}  // namespace sparsefluid
