#include "paddle/table/fluid_view.h"

#include "paddle/table/contents.h"

namespace sparsefluid {
namespace {

RawRows StateOf(const TableContents& table, const std::string& name) {
  return table.storage.columns()[RowStorage::ColumnOfState(name)];
}

}  // namespace

Tensor FluidView::Keys() const {
  const std::shared_lock lock(contents_.row_mutex);
  return contents_.storage.CopyKeys(0, contents_.size());
}

std::map<std::string, double> FluidView::States() const {
  const std::shared_lock lock(contents_.row_mutex);
  return contents_.storage.states();
}

Tensor FluidView::StateRows(const std::string& name, int64_t begin, int64_t end) const {
  const std::shared_lock lock(contents_.row_mutex);
  const RowFormat format{contents_.spec().dtype, contents_.spec().state_width(name)};
  return StoredRows(contents_.place(), format, StateOf(contents_, name)).Copy(begin, end);
}

void FluidView::SetKeys(const Tensor& keys, int64_t height) const {
  const std::unique_lock lock(contents_.row_mutex);
  contents_.height = height;
  contents_.ReplaceKeys(keys);
}

void FluidView::SetRows(int64_t begin, const Tensor& rows) const {
  const std::unique_lock lock(contents_.row_mutex);
  // A copy, since making room for keys may move their column.
  const Tensor keys = contents_.storage.CopyKeys(begin, begin + rows.dims()[0]);
  contents_.Assign(Items(keys), rows);
}

void FluidView::SetInitialState(const std::string& name, double initial) const {
  const std::unique_lock lock(contents_.row_mutex);
  contents_.storage.State(name, initial);
}

void FluidView::SetStateRows(const std::string& name, int64_t begin, const Tensor& rows) const {
  const std::unique_lock lock(contents_.row_mutex);
  CopyBytes(contents_.place(), StateOf(contents_, name).row(begin), rows.place(), rows.raw(),
            rows.bytes());
}

}  // namespace sparsefluid
