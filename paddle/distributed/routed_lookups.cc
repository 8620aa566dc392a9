#include "paddle/distributed/routed_lookups.h"

#include <algorithm>
#include <bit>

#include "paddle/tensor/index_lists.h"

namespace sparsefluid {
namespace {

Tensor Joined(Place place, const std::vector<Span<const int64_t>>& lists) {
  int64_t count = 0;
  for (const Span<const int64_t> list : lists) count += list.size;
  Tensor joined = IndexLists(place).New(count);
  kernels::BackendFor(place).rows->JoinIds(SpanOf(lists), {}, joined.data<int64_t>());
  return joined;
}

kernels::Bags BagsOf(const KeyBatch& batch) {
  if (batch.pooling == kernels::Pooling::kNone) return {};
  const LoD& lod = batch.keys.lod();
  return {lod.placed_innermost(), batch.pooling, lod.longest_sequence()};
}

int64_t ResultRows(const KeyBatch& batch) {
  return BagsOf(batch).pooled() ? BagsOf(batch).count() : batch.keys.numel();
}

template <class T>
const T* WeightsOf(const KeyBatch& batch) {
  return batch.weights.defined() ? batch.weights.data<T>() : nullptr;
}

}  // namespace

RoutedLookups::RoutedLookups(std::vector<KeyBatch> batches, kernels::Padding padding, int ranks,
                             bool tallies_uses)
    : batches_(std::move(batches)) {
  const Place place = batches_.at(0).keys.place();
  std::vector<Span<const int64_t>> lists;
  for (KeyBatch& batch : batches_) {
    batch.keys.MoveTo(place);
    lists.push_back(Items(batch.keys));
  }
  route_ = RouteIds(lists.size() == 1 ? Tensor(batches_[0].keys) : Joined(place, lists), padding, 0,
                    ranks, tallies_uses);
  for (int64_t first = 0; KeyBatch & batch : batches_) {
    batch.keys.set_values(route_.positions.SliceRows(first, first + batch.keys.numel()));
    first += batch.keys.numel();
  }
}

std::vector<Tensor> RoutedLookups::Pool(const Reply& reply) const {
  return reply.rows.dtype() == DType::kFloat32 ? PoolAs<float>(reply.rows)
                                               : PoolAs<double>(reply.rows);
}

template <class T>
std::vector<Tensor> RoutedLookups::PoolAs(const Tensor& rows) const {
  std::vector<Tensor> results;
  std::vector<kernels::Lookup<T>> lookups;
  for (const KeyBatch& batch : batches_) {
    results.emplace_back(rows.place(), rows.dtype(), Dims{ResultRows(batch), rows.dims()[1]});
    lookups.push_back(
        {Items(batch.keys), BagsOf(batch), 0, results.back().data<T>(), WeightsOf<T>(batch)});
  }
  StoredRows(rows).LookUp<T>(SpanOf(lookups));
  return results;
}

RowsForOwners RoutedLookups::Gradient(const std::vector<Tensor>& of_results,
                                      const Tensor& slots) const {
  const Tensor& some = *std::ranges::find_if(of_results, &Tensor::defined);
  const Tensor sums = some.dtype() == DType::kFloat32 ? SumAs<float>(of_results, some.dims()[1])
                                                      : SumAs<double>(of_results, some.dims()[1]);
  std::vector<Span<const int64_t>> used;
  for (size_t i = 0; i < batches_.size(); ++i) {
    if (of_results[i].defined()) used.push_back(Items(batches_[i].keys));
  }
  if (used.size() == batches_.size() && !slots.defined())
    return {route_.keys, {sums, route_.counts}};

  const IndexLists lists(sums.place());
  Tensor kept = lists.Distinct(lists.Within(Joined(sums.place(), used), 0, INT64_MAX),
                               static_cast<int>(std::bit_width<uint64_t>(route_.keys.numel() | 1)));
  if (slots.defined()) {
    const kernels::IsBetween<int64_t> has_row{Items(slots).data, 0, INT64_MAX, Items(kept).data};
    kept = lists.Take(kept, lists.Where(has_row, 0, kept.numel()));
  }
  return Only(kept, sums);
}

template <class T>
Tensor RoutedLookups::SumAs(const std::vector<Tensor>& of_results, int64_t width) const {
  const Place place = route_.keys.place();
  const kernels::FloatKernels<T>& math = kernels::BackendFor(place).of<T>();
  std::vector<Tensor> weighed;
  std::vector<kernels::SparseRows<T>> parts;
  for (size_t i = 0; i < batches_.size(); ++i) {
    Tensor values = of_results.at(i);
    if (!values.defined()) continue;
    const KeyBatch& batch = batches_[i];
    Require(values.dims() == Dims{ResultRows(batch), width}, "a gradient has the wrong shape");
    if (batch.pooling == kernels::Pooling::kAverage) {
      values = weighed.emplace_back(place, values.dtype(), values.dims());
      math.pool->Weigh(BagsOf(batch), of_results[i].matrix<const T>(), values.data<T>());
    }
    parts.push_back({Items(batch.keys), values.data<T>(), BagsOf(batch), WeightsOf<T>(batch)});
  }
  Tensor sums(place, DTypeOf<T>(), {route_.keys.numel(), width});
  math.merge->SumByRow(SpanOf(parts), sums.matrix<T>());
  return sums;
}

RowsForOwners RoutedLookups::Only(const Tensor& positions, const Tensor& sums) const {
  const Tensor keys = IndexLists(sums.place()).Take(route_.keys, positions);
  return {keys,
          {StoredRows(sums).Gather(Items(positions)),
           GroupByOwner(keys, 0, static_cast<int>(route_.counts.size())).counts}};
}

}  // namespace sparsefluid
