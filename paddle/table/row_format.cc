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
  if (format_.half == Half::kNone) {
    kernels::BackendFor(place_).rows->Gather(memory_, slots, rows.raw_rows());
  } else {
    const kernels::Lookup<float> unpooled{slots, {}, 0, rows.data<float>()};
    LookUp(JustOne(unpooled));
  }
  return rows;
}

Tensor StoredRows::Copy(int64_t begin, int64_t end) const {
  if (format_.half != Half::kNone) {
    const StoredRows part(place_, format_, {memory_.row(begin), end - begin, memory_.width});
    return part.Gather({nullptr, end - begin});
  }
  Tensor rows(place_, format_.dtype, {end - begin, format_.width});
  CopyBytes(place_, rows.raw(), place_, memory_.row(begin), rows.bytes());
  return rows;
}

template <class T>
void StoredRows::LookUp(Span<const kernels::Lookup<T>> lookups) const {
  format_.WithStoredType([&]<class Stored>(Stored /*type*/) {
    if constexpr (std::is_same_v<DecodedType<Stored>, T>) {
      kernels::BackendFor(place_).of<T>().pool->LookUp(AsTyped<const Stored>(memory_), lookups);
    } else {
      Fail("rows of ", format_.dtype, " were read as ", DTypeOf<T>());
    }
  });
}

template void StoredRows::LookUp(Span<const kernels::Lookup<float>>) const;
template void StoredRows::LookUp(Span<const kernels::Lookup<double>>) const;

}  // namespace sparsefluid
