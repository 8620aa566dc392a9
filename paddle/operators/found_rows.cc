#include "paddle/operators/found_rows.h"

namespace sparsefluid::operators {

Tensor FindSlots(const KernelContext& c, const Argument& owner, const Table& table,
                 const Tensor& keys, const Query& query) {
  Tensor slots(c.place(), DType::kInt64, {keys.numel()});
  const int64_t absent =
      table.index().Find(keys.span<const int64_t>(), query.padding, slots.data<int64_t>());
  if (absent > 0 && query.absent == Absent::kError) {
    c.CheckIds(query.ids, keys.span<const int64_t>(), query.padding, slots.data<int64_t>(),
               IdCheck::kKeyOf, owner, INT64_MAX);
  }
  return slots;
}

FoundRows::FoundRows(const KernelContext& c, const Argument& owner, Table* table,
                     const Query& query)
    : c_(c), dtype_(owner.meta.dtype) {
  std::vector<Tensor> lists;
  lists.reserve(query.ids.size);
  for (const Argument& list : query.ids) lists.push_back(c.Ids(list));
  const Tensor ids = Joined(lists, {});
  const Span<const int64_t> all = ids.span<const int64_t>();

  if (table == nullptr) {
    memory_ = c.Values(owner).raw_rows();
    c.CheckIds(query.ids, all, query.padding, all.data, IdCheck::kRowOf, owner, memory_.rows);
    slots_ = Joined({ids}, query.padding);
    return;
  }
  if (query.absent == Absent::kInserted) {
    growing_ = std::unique_lock(table->mutex());
    slots_ = Tensor(c.place(), DType::kInt64, ids.dims());
    table->FindOrInsert(all, query.padding, query.initializer, slots_.data<int64_t>());
  } else {
    reading_ = std::shared_lock(table->mutex());
    slots_ = FindSlots(c, owner, *table, ids, query);
  }
  memory_ = table->rows();
}

Tensor FoundRows::Gather() const {
  Tensor out(c_.place(), dtype_, {slots_.numel(), memory_.width / SizeOf(dtype_)});
  c_.row_kernels().Gather(memory_, slots_.span<const int64_t>(), out.raw_rows());
  return out;
}

Tensor FoundRows::Joined(const std::vector<Tensor>& lists, kernels::Padding blanked) const {
  if (lists.size() == 1 && !blanked.enabled) return lists[0].Reshaped({lists[0].numel()});
  std::vector<Span<const int64_t>> spans;
  int64_t count = 0;
  for (const Tensor& list : lists) count += spans.emplace_back(list.span<const int64_t>()).size;
  Tensor joined(c_.place(), DType::kInt64, {count});
  c_.row_kernels().JoinIds(SpanOf(spans), blanked, joined.data<int64_t>());
  return joined;
}

}  // namespace sparsefluid::operators
