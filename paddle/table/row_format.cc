#include "paddle/table/row_format.h"

#include "paddle/kernels/backend.h"

namespace sparsefluid {

// No tensor holds halves, so for those the result is only good for its bytes.
Tensor RowFormat::Encode(Tensor rows, Place place) const {
  Require(rows.dims().rank() == 2, "a table needs a value of shape [rows, width], not ",
          rows.dims());
  Require(rows.dtype() == dtype && rows.dims()[1] == width, "this table holds ", dtype,
          " rows of width ", width, ", not ", rows.dtype(), " of shape ", rows.dims());
  rows.MoveTo(place);
  if (half == Half::kNone) return rows;
  Tensor halves(place, DType::kInt32, {CeilDiv(rows.numel(), 2)});
  kernels::BackendFor(place).table->ForEach(
      kernels::RoundToHalves{rows.data<float>(), half, reinterpret_cast<uint16_t*>(halves.raw())},
      rows.numel(), sizeof(float));
  return halves;
}

StoredRows::StoredRows(const Tensor& dense)
    : StoredRows(dense.place(), {dense.dtype(), dense.dims().row_size()}, dense.raw_rows()) {}

Tensor StoredRows::Gather(Span<const int64_t> slots) const {
  Tensor rows(place_, format_.dtype, {slots.size, format_.width});
  const kernels::Backend& backend = kernels::BackendFor(place_);
  if (format_.half == Half::kNone) {
    backend.rows->Gather(memory_, slots, rows.raw_rows());
  } else {
    backend.table->Widen(halves(), format_.half, slots, rows.data<float>());
  }
  return rows;
}

Tensor StoredRows::Copy(int64_t begin, int64_t end) const {
  Tensor rows(place_, format_.dtype, {end - begin, format_.width});
  if (format_.half == Half::kNone) {
    CopyBytes(place_, rows.raw(), place_, memory_.row(begin), rows.bytes());
  } else {
    kernels::BackendFor(place_).table->Widen({halves().row(begin), end - begin, format_.width},
                                             format_.half, {nullptr, end - begin},
                                             rows.data<float>());
  }
  return rows;
}

template <class T>
void StoredRows::LookUp(Span<const kernels::Lookup<T>> lookups) const {
  const kernels::Backend& backend = kernels::BackendFor(place_);
  const kernels::PoolKernels<T>& pool = *backend.of<T>().pool;
  if (format_.half == Half::kNone) return pool.LookUp(AsTyped<const T>(memory_), lookups);
  if constexpr (std::is_same_v<T, float>) {
    for (kernels::Lookup<T> lookup : lookups) {
      if (!lookup.bags.pooled()) {
        backend.table->Widen(halves(), format_.half, lookup.rows, lookup.out);
        continue;
      }
      // The pooling kernels read only whole floats.
      const Tensor widened = Gather(lookup.rows);
      lookup.rows.data = nullptr;
      pool.LookUp(widened.matrix<const T>(), JustOne(lookup));
    }
  }
}

template void StoredRows::LookUp(Span<const kernels::Lookup<float>>) const;
template void StoredRows::LookUp(Span<const kernels::Lookup<double>>) const;

}  // namespace sparsefluid
