#include "paddle/framework/runtime/later_updates.h"

#include "paddle/platform/profiler.h"

namespace sparsefluid {

template <class T>
void LaterUpdates::Lists<T>::ApplySparse(Place place) {
  if (sparse.empty()) return;
  static const auto& name = *new std::string("sparse_updates");
  const profiler::Range range(name, place);
  std::vector<kernels::RowCopy<T>> scalings;
  std::vector<TableUpdate<T>> updates;
  for (SparseUpdate<T>& its : sparse) {
    scalings.insert(scalings.end(), its.scalings.begin(), its.scalings.end());
    updates.push_back(std::move(its.update));
  }
  try {
    kernels::BackendFor(place).of<T>().many->CopyRows(SpanOf(scalings), 0, {});
    UpdateTogether(place, SpanOf(updates));
  } catch (const TableError& error) {
    FailIn(*sparse[error.entry].op, error);
  } catch (const Error& error) {
    FailIn(*sparse[0].op, error);
  } catch (const std::bad_alloc&) {
    FailIn(*sparse[0].op, Error(ErrorKind::kOutOfMemory, "out of memory"));
  }
}

template <class T>
void LaterUpdates::Lists<T>::ApplyDense(Place place) const {
  if (dense.empty() && powers.empty()) return;
  static const auto& name = *new std::string("dense_updates");
  const profiler::Range range(name, place);
  kernels::BackendFor(place).of<T>().dense->Update(SpanOf(dense), SpanOf(powers));
}

void LaterUpdates::Apply(Place place) {
  std::apply([&](auto&... lists) { (lists.ApplySparse(place), ...); }, lists_);
  std::apply([&](auto&... lists) { (lists.ApplyDense(place), ...); }, lists_);
}

}  // namespace sparsefluid
