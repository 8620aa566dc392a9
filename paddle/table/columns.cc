#include "paddle/table/columns.h"

#include "paddle/platform/memory/allocator.h"

namespace sparsefluid {

PlacedRows::PlacedRows(Place to, Place from, ConstRawRows rows) : rows_(rows) {
  if (to == from) return;
  copy_ = Allocate(to, rows.flat().size);
  CopyBytes(to, copy_.get(), from, rows.data, rows.flat().size);
  rows_.data = copy_.get();
}

std::vector<std::string> Columns::names() const {
  std::vector<std::string> names;
  names.reserve(columns_.size());
  for (const auto& [name, column] : columns_) names.push_back(name);
  return names;
}

int64_t Columns::row_bytes() const {
  int64_t bytes = 0;
  for (const auto& [name, column] : columns_) bytes += column.row_bytes;
  return bytes;
}

RawRows Columns::View(std::string_view name, int64_t rows) const {
  const auto found = columns_.find(name);
  if (found == columns_.end()) return {};
  return {found->second.memory->data(), rows, found->second.row_bytes};
}

void Columns::Add(std::string_view name, int64_t row_bytes) {
  auto memory = GrowingMemory::On(place_);
  memory->Reserve(capacity_ * row_bytes);
  columns_.emplace(name, Column{std::move(memory), row_bytes});
}

void Columns::TakeFrom(Columns& other, std::string_view name) noexcept {
  if (const auto own = columns_.find(name); own != columns_.end()) columns_.erase(own);
  columns_.insert(other.columns_.extract(other.columns_.find(name)));
}

void Columns::Reserve(int64_t rows) {
  if (rows <= capacity_) return;
  for (const auto& [name, column] : columns_) column.memory->Reserve(rows * column.row_bytes);
  capacity_ = rows;
}

}  // namespace sparsefluid
