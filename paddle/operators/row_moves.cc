#include "paddle/operators/row_moves.h"

namespace sparsefluid::operators {
namespace {

Tensor Gathered(const KernelContext& c, ConstRawRows from, DType dtype, const Dims& dims,
                const Tensor& rows, kernels::Padding padding = {}) {
  Tensor out(c.place(), dtype, dims.With(0, rows.numel()));
  c.row_kernels().Gather(from, rows.span<const int64_t>(), padding, out.raw_rows());
  return out;
}

}  // namespace

Tensor Pick(const KernelContext& c, const Tensor& values, const Tensor& positions) {
  return Gathered(c, values.raw_rows(), values.dtype(), values.dims(), positions);
}

Tensor Stack(const KernelContext& c, const std::vector<Tensor>& parts) {
  if (parts.size() == 1) return parts[0];
  int64_t rows = 0;
  for (const Tensor& part : parts) rows += part.dims()[0];
  Tensor stacked(c.place(), parts[0].dtype(), parts[0].dims().With(0, rows));
  std::byte* next = stacked.raw();
  for (const Tensor& part : parts) {
    CopyBytes(c.place(), next, c.place(), part.raw(), part.bytes());
    next += part.bytes();
  }
  return stacked;
}

Tensor FindSlots(const KernelContext& c, const Argument& owner, const Table& table,
                 const Query& query) {
  const Span<const int64_t> keys = query.ids.span<const int64_t>();
  Tensor slots(c.place(), DType::kInt64, {keys.size});
  const int64_t absent = table.index().Find(keys, query.padding, slots.data<int64_t>());
  if (absent > 0 && !query.absent_is_zero) {
    c.CheckIds(query.source, keys, query.padding, slots.data<int64_t>(), IdCheck::kKeyOf, owner,
               INT64_MAX);
  }
  return slots;
}

Tensor LookUp(const KernelContext& c, const Argument& owner, const Table* table,
              const Query& query) {
  if (table != nullptr) {
    const std::shared_lock lock(table->mutex());
    return Gathered(c, table->rows(), table->dtype(), {0, table->width()},
                    FindSlots(c, owner, *table, query));
  }
  const Tensor& dense = c.Values(owner);
  const Span<const int64_t> ids = query.ids.span<const int64_t>();
  c.CheckIds(query.source, ids, query.padding, ids.data, IdCheck::kRowOf, owner, dense.dims()[0]);
  return Gathered(c, dense.raw_rows(), dense.dtype(), dense.dims(), query.ids, query.padding);
}

void CheckRowsOf(const KernelContext& c, const Argument& sparse, const Argument& whole) {
  const Span<const int64_t> ids = sparse.meta.rows->span<const int64_t>();
  c.CheckIds(sparse, ids, {}, ids.data, IdCheck::kRowOf, whole, whole.meta.dims[0]);
}

}  // namespace sparsefluid::operators
