#include "paddle/operators/common/found_rows.h"

namespace sparsefluid::operators {

Tensor JoinedIds(const KernelContext& c, Span<const Tensor> lists, kernels::Padding blanked) {
  if (lists.size == 1 && !blanked.enabled) return lists[0].Reshaped({lists[0].numel()});
  LocalList<Span<const int64_t>> spans;
  int64_t count = 0;
  for (const Tensor& list : lists) count += spans.emplace_back(list.span<const int64_t>()).size;
  Tensor joined(c.place(), DType::kInt64, {count});
  c.row_kernels().JoinIds(SpanOf(spans), blanked, joined.data<int64_t>());
  return joined;
}

Store* StoreIn(const Argument& input) { return input.held.store().get(); }

FoundRows::FoundRows(const KernelContext& c, const Argument& owner, const Query& query) {
  LocalList<Tensor> lists;
  lists.reserve(query.ids.size);
  for (const Argument& list : query.ids) lists.push_back(c.Ids(list));
  const Tensor ids = JoinedIds(c, SpanOf(lists));
  const Span<const int64_t> all = ids.span<const int64_t>();

  Store* const store = StoreIn(owner);
  if (store == nullptr) {
    dense_ = c.Values(owner);
    c.CheckIds(query.ids, all, query.padding, all.data, IdCheck::kRowOf, owner, dense_.dims()[0]);
    slots_ = JoinedIds(c, JustOne(ids), query.padding);
  } else if (query.absent == Absent::kInserted) {
    Insertion insertion{{}, query.initializer};
    for (const Tensor& list : lists) insertion.lengths.push_back(list.numel());
    slots_ = pinned_.emplace(store->FindOrInsert(all, query.padding, insertion)).slots();
  } else {
    const PinnedRows& found = pinned_.emplace(store->Find(all, query.padding, query.wanted));
    slots_ = found.slots();
    if (query.absent == Absent::kError && found.may_lack_keys()) {
      c.CheckIds(query.ids, all, query.padding, slots_.data<int64_t>(), IdCheck::kKeyOf, owner,
                 INT64_MAX);
    }
  }
}

}  // namespace sparsefluid::operators
