#include "paddle/table/admission_filter.h"

#include <bit>

namespace sparsefluid {
namespace {

using kernels::AdmissionBucket;

constexpr std::string_view kEntriesColumn = "entries", kChangesColumn = "changes";

kernels::EarlierBuckets ViewOf(const AdmissionFilter::Earlier& earlier) {
  return {earlier.slots.data<int64_t>(), reinterpret_cast<AdmissionBucket*>(earlier.buckets.raw())};
}

}  // namespace

AdmissionFilter::AdmissionFilter(Place place, int64_t most_keys)
    : AdmissionFilter(
          std::countr_zero(static_cast<uint64_t>(most_keys / AdmissionBucket::kEntries)),
          KeyedColumns(place)) {
  buckets_.Add(kEntriesColumn, sizeof(AdmissionBucket));
  buckets_.Add(kChangesColumn, sizeof(kernels::Change));
  buckets_.ReserveNoSpareSlotsBeyond(int64_t{1} << bits_);
}

AdmissionFilter AdmissionFilter::CopyTo(Place place) const {
  return {bits_, buckets_.CopyTo(place)};
}

Tensor AdmissionFilter::Count(const Tensor& keys, const Tensor& times, int64_t min_count,
                              Earlier& earlier) {
  const Place place = buckets_.place();
  const IndexLists lists(place);
  const Tensor numbers = lists.HashPrefixes(keys, bits_);
  const Tensor slots = SlotsFor(numbers);
  const Tensor order = lists.Order(numbers, bits_);
  const Tensor sorted = lists.Take(keys, order);
  const Tensor starts =
      lists.Where(kernels::DiffersFromPrevious{Items(sorted).data}, 0, keys.numel());
  const Tensor admitted = Tensor::Zeros(place, DType::kInt64, {keys.numel()});
  Earlier before{lists.New(starts.numel()), lists.New(starts.numel() * AdmissionBucket::kEntries)};
  lists->ForEach(
      kernels::CountOccurrences{Items(order), Items(starts), Items(slots).data, Items(keys).data,
                                times.defined() ? Items(times).data : nullptr, view(),
                                ViewOf(before), min_count, admitted.data<int64_t>()},
      starts.numel(), sizeof(AdmissionBucket));
  earlier = std::move(before);
  return lists.Take(
      keys, lists.Where(kernels::IsBetween<int64_t>{Items(admitted).data, 1, 1}, 0, keys.numel()));
}

void AdmissionFilter::Restore(Earlier earlier) {
  if (!earlier.slots.defined()) return;
  earlier.slots.MoveTo(buckets_.place());
  earlier.buckets.MoveTo(buckets_.place());
  IndexLists(buckets_.place())
      ->ForEach(kernels::RestoreBuckets{ViewOf(earlier), view()}, earlier.slots.numel(),
                sizeof(AdmissionBucket));
}

Tensor AdmissionFilter::Changed() const {
  return NumbersWhere(kernels::HasMark{view().changes, kernels::kChanged});
}

Tensor AdmissionFilter::Occupied() const {
  return NumbersWhere(kernels::HasCounts{view().buckets});
}

void AdmissionFilter::Read(const Tensor& numbers, RawRows entries) const {
  const Tensor slots = buckets_.SlotsOf(Items(numbers));
  IndexLists(buckets_.place())
      ->CopyRows(buckets_[kEntriesColumn], Items(slots).data, entries, nullptr, slots.numel());
}

void AdmissionFilter::Write(const Tensor& numbers, ConstRawRows entries) {
  const Tensor slots = SlotsFor(numbers);
  IndexLists(buckets_.place())
      ->CopyRows(entries, nullptr, buckets_[kEntriesColumn], Items(slots).data, slots.numel());
}

void AdmissionFilter::MarkSaved() {
  SetBytes(buckets_.place(), view().changes, 0, buckets_.size_bound());
}

void AdmissionFilter::KeepPartitions(int64_t begin, int64_t end) {
  const int shift = bits_ - kPartitionBits;
  for (const auto& [low, high] :
       {std::pair<int64_t, int64_t>(0, (begin << shift) - 1), {end << shift, INT64_MAX}}) {
    const kernels::IsBetween<int64_t> is_foreign{buckets_.keys(), low, high};
    const Tensor foreign = IndexLists(buckets_.place()).Where(is_foreign, 0, buckets_.size());
    if (foreign.numel() > 0) buckets_.Remove(foreign);
  }
}

kernels::AdmissionBuckets AdmissionFilter::view() const {
  return {buckets_.As<AdmissionBucket>(kEntriesColumn),
          buckets_.As<kernels::Change>(kChangesColumn)};
}

Tensor AdmissionFilter::SlotsFor(const Tensor& numbers) {
  const IndexLists lists(buckets_.place());
  Tensor slots = lists.New(numbers.numel());
  const int64_t at_most = buckets_.FindOrInsert(Items(numbers), {}, slots.data<int64_t>());
  lists->ForEach(kernels::InitBuckets{buckets_.added(), view()}, at_most, sizeof(AdmissionBucket));
  return slots;
}

Tensor AdmissionFilter::NumbersWhere(const kernels::TableTest& test) const {
  const IndexLists lists(buckets_.place());
  const Tensor numbers = lists.Take(buckets_.keys(), lists.Where(test, 0, buckets_.size()));
  return lists.Take(numbers, lists.Order(numbers, bits_));
}

}  // namespace sparsefluid
