// Named columns on one place, with room for the same number of rows. They grow by mapping pages.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "paddle/base/views.h"
#include "paddle/platform/memory/growing_memory.h"

namespace sparsefluid {

// Bytes for some of a table's columns, by name.
using ColumnValues = std::map<std::string, ConstRawRows, std::less<>>;
using ColumnTargets = std::map<std::string, RawRows, std::less<>>;

// Rows on the place `to`, which are a copy only if they were on another.
class PlacedRows {
 public:
  PlacedRows(Place to, Place from, ConstRawRows rows);
  ConstRawRows rows() const { return rows_; }

 private:
  std::shared_ptr<std::byte> copy_;
  ConstRawRows rows_;
};

// Not synchronized. A call that runs out of memory throws, and has changed no column's content.
class Columns {
 public:
  explicit Columns(Place place) : place_(place) {}

  Place place() const { return place_; }
  int64_t capacity() const { return capacity_; }
  std::vector<std::string> names() const;
  int64_t row_bytes() const;  // Of all columns together.

  bool Has(std::string_view name) const { return columns_.contains(name); }
  // The first `rows`, valid until the columns grow. Null if there is no such column.
  RawRows View(std::string_view name, int64_t rows) const;

  // Its content is the caller's to fill.
  void Add(std::string_view name, int64_t row_bytes);
  void Drop(const std::string& name) { columns_.erase(name); }
  // Replaces or adds that column, without copying it. `other` must have this capacity or more.
  void TakeFrom(Columns& other, std::string_view name) noexcept;
  void Reserve(int64_t rows);

 private:
  struct Column {
    std::unique_ptr<GrowingMemory> memory;
    int64_t row_bytes;
  };

  Place place_;
  std::map<std::string, Column, std::less<>> columns_;
  int64_t capacity_ = 0;
};

}  // namespace sparsefluid
