#include "paddle/table/admission_filter.h"

#include <bit>

namespace sparsefluid {

using kernels::AdmissionBucket;

AdmissionFilter::AdmissionFilter(Place place, int64_t most_keys)
    : place_(place),
      bits_(std::countr_zero(static_cast<uint64_t>(most_keys / AdmissionBucket::kEntries))),
      buckets_(place, int64_t{1} << bits_),
      changes_(place, int64_t{1} << bits_) {
  Clear();
}

AdmissionFilter AdmissionFilter::CopyTo(Place place) const {
  const RawRows all = buckets();
  AdmissionFilter copy(place, all.rows * AdmissionBucket::kEntries);
  CopyBytes(place, copy.buckets_.data(), place_, all.data, all.flat().size);
  CopyBytes(place, copy.changes_.data(), place_, changes_.data(), all.rows);
  return copy;
}

Tensor AdmissionFilter::Admit(const Tensor& keys, const Tensor& times, int64_t min_count) {
  const IndexLists lists(place_);
  const Tensor numbers = lists.HashPrefixes(keys, bits_);
  const Tensor order = lists.Order(numbers, bits_);
  const Tensor sorted = lists.Take(keys, order);
  const Tensor starts =
      lists.Where(kernels::DiffersFromPrevious{Items(sorted).data}, 0, keys.numel());
  const Tensor admitted = Tensor::Zeros(place_, DType::kInt64, {keys.numel()});
  lists->ForEach(
      kernels::CountOccurrences{Items(order), Items(starts), Items(numbers).data, Items(keys).data,
                                times.defined() ? Items(times).data : nullptr, buckets_.data(),
                                changes_.data(), min_count, admitted.data<int64_t>()},
      starts.numel(), sizeof(AdmissionBucket));
  return lists.Take(
      keys, lists.Where(kernels::IsBetween<int64_t>{Items(admitted).data, 1, 1}, 0, keys.numel()));
}

RawRows AdmissionFilter::buckets() const {
  return AsRaw(Matrix<AdmissionBucket>{buckets_.data(), int64_t{1} << bits_, 1});
}

Tensor AdmissionFilter::Changed(int64_t begin, int64_t end) const {
  return IndexLists(place_).Where(kernels::HasMark{changes_.data(), kernels::kChanged}, begin, end);
}

Tensor AdmissionFilter::Occupied(int64_t begin, int64_t end) const {
  return IndexLists(place_).Where(kernels::HasCounts{buckets_.data()}, begin, end);
}

void AdmissionFilter::MarkSaved() { SetBytes(place_, changes_.data(), 0, buckets().rows); }

void AdmissionFilter::KeepPartitions(int64_t begin, int64_t end) {
  const int64_t bytes_each = buckets().flat().size / kPartitions;
  SetBytes(place_, buckets().data, 0, begin * bytes_each);
  SetBytes(place_, buckets().data + end * bytes_each, 0, (kPartitions - end) * bytes_each);
}

void AdmissionFilter::Clear() {
  SetBytes(place_, buckets_.data(), 0, buckets().flat().size);
  MarkSaved();
}

}  // namespace sparsefluid
