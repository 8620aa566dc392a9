#include "paddle/operators/common/found_rows.h"

namespace sparsefluid::operators {

Tensor JoinedIds(const KernelContext& c, const std::vector<Tensor>& lists,
                 kernels::Padding blanked) {
  if (lists.size() == 1 && !blanked.enabled) return lists[0].Reshaped({lists[0].numel()});
  std::vector<Span<const int64_t>> spans;
  int64_t count = 0;
  for (const Tensor& list : lists) count += spans.emplace_back(list.span<const int64_t>()).size;
  Tensor joined(c.place(), DType::kInt64, {count});
  c.row_kernels().JoinIds(SpanOf(spans), blanked, joined.data<int64_t>());
  return joined;
}

Tensor FindSlots(const KernelContext& c, const Argument& owner, const Table& table,
                 const Tensor& keys, const Query& query) {
  Tensor slots(c.place(), DType::kInt64, {keys.numel()});
  const int64_t absent = table.columns().index().Find(keys.span<const int64_t>(), query.padding,
                                                      slots.data<int64_t>());
  if (absent > 0 && query.absent == Absent::kError) {
    c.CheckIds(query.ids, keys.span<const int64_t>(), query.padding, slots.data<int64_t>(),
               IdCheck::kKeyOf, owner, INT64_MAX);
  }
  return slots;
}

FoundRows::FoundRows(const KernelContext& c, const Argument& owner, Table* table,
                     const Query& query)
    : c_(c), table_(table) {
  std::vector<Tensor> lists;
  lists.reserve(query.ids.size);
  for (const Argument& list : query.ids) lists.push_back(c.Ids(list));
  const Tensor ids = JoinedIds(c, lists);
  const Span<const int64_t> all = ids.span<const int64_t>();

  if (table == nullptr) {
    dense_ = c.Values(owner);
    c.CheckIds(query.ids, all, query.padding, all.data, IdCheck::kRowOf, owner, dense_.dims()[0]);
    slots_ = JoinedIds(c, {ids}, query.padding);
  } else if (query.absent == Absent::kInserted) {
    growing_ = std::unique_lock(table->mutex());
    slots_ = Tensor(c.place(), DType::kInt64, ids.dims());
    // Whether a key has been seen often enough depends on which lookups came before.
    int64_t* next = slots_.data<int64_t>();
    for (const Tensor& list : table->spec().policy.counts() ? lists : std::vector{ids}) {
      table->FindOrInsert(list.span<const int64_t>(), query.padding, query.initializer, next,
                          query.tallies);
      next += list.numel();
    }
  } else {
    reading_ = std::shared_lock(table->mutex());
    slots_ = FindSlots(c, owner, *table, ids, query);
  }
}

std::optional<RawRows> FoundRows::memory() const {
  if (table_ == nullptr) return dense_.raw_rows();
  if (table_->spec().half != Half::kNone) return std::nullopt;
  return table_->columns()[Table::kRows];
}

Tensor FoundRows::Gather(Span<const int64_t> slots) const {
  if (table_ != nullptr) return table_->RowsAt(slots);
  Tensor out(c_.place(), dense_.dtype(), {slots.size, dense_.dims().row_size()});
  c_.row_kernels().Gather(dense_.raw_rows(), slots, out.raw_rows());
  return out;
}

}  // namespace sparsefluid::operators
