#include "paddle/kernels/many_table_kernels.h"

#include "paddle/kernels/backend.h"
#include "paddle/platform/memory/allocator.h"

namespace sparsefluid::kernels {

template <class T>
void LookUpInOneTable(Place place, Span<const TableLookup<T>> lookups) {
  const Backend& backend = BackendFor(place);
  const auto& [table, first, stride] = lookups[0];
  const int64_t width = lookups[0].width();
  if (stride == width) {
    LocalList<Lookup<T>> all;
    for (const TableLookup<T>& it : lookups) all.push_back(it.lookup);
    return backend.of<T>().pool->LookUp(table, SpanOf(all));
  }
  const int64_t rows = first.out_rows();
  const Scratch<T> results(place, rows * width);
  Lookup<T> without_gaps = first;
  without_gaps.out = results.data();
  backend.of<T>().pool->LookUp(table, JustOne(without_gaps));
  const ColumnCopy copy{AsRaw(Matrix<T>{results.data(), rows, width}),
                        AsRaw(Matrix<T>{first.out, rows, stride}), width * int64_t{sizeof(T)}};
  backend.rows->CopyColumns(JustOne(copy));
}

template void LookUpInOneTable(Place, Span<const TableLookup<float>>);
template void LookUpInOneTable(Place, Span<const TableLookup<double>>);

}  // namespace sparsefluid::kernels
