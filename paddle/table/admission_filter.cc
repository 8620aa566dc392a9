#include "paddle/table/admission_filter.h"

#include <bit>

namespace sparsefluid {

using kernels::WaitingBucket;

WaitingRoom::WaitingRoom(Place place, int64_t most_keys)
    : place_(place),
      bits_(std::countr_zero(static_cast<uint64_t>(most_keys / WaitingBucket::kEntries))),
      buckets_(place, int64_t{1} << bits_),
      changes_(place, int64_t{1} << bits_) {
  Clear();
}

WaitingRoom WaitingRoom::CopyTo(Place place) const {
  const RawRows all = buckets();
  WaitingRoom copy(place, all.rows * WaitingBucket::kEntries);
  CopyBytes(place, copy.buckets_.data(), place_, all.data, all.flat().size);
  CopyBytes(place, copy.changes_.data(), place_, changes_.data(), all.rows);
  return copy;
}

Tensor WaitingRoom::Admit(const Tensor& keys, const Tensor& times, int64_t min_count) {
  const Lists lists(place_);
  const Tensor numbers = lists.HashPrefixes(keys, bits_);
  const Tensor order = lists.Order(numbers, bits_);
  const Tensor sorted = lists.Take(numbers, order);
  const Tensor admitted = lists.New(keys.numel());
  lists->ForEach(
      kernels::CountSightings{Items(sorted), Items(order).data, Items(keys).data,
                              times.defined() ? Items(times).data : nullptr, buckets_.data(),
                              changes_.data(), min_count, admitted.data<int64_t>()},
      keys.numel(), sizeof(WaitingBucket));
  return lists.Take(
      keys, lists.Where(kernels::IsBetween<int64_t>{Items(admitted).data, 1, 1}, 0, keys.numel()));
}

RawRows WaitingRoom::buckets() const {
  return AsRaw(Matrix<WaitingBucket>{buckets_.data(), int64_t{1} << bits_, 1});
}

Tensor WaitingRoom::Changed(int64_t begin, int64_t end) const {
  using kernels::kChanged;
  return Lists(place_).Where(
      kernels::IsBetween<kernels::Change>{changes_.data(), kChanged, kChanged}, begin, end);
}

Tensor WaitingRoom::Occupied(int64_t begin, int64_t end) const {
  return Lists(place_).Where(kernels::HasWaitingKeys{buckets_.data()}, begin, end);
}

void WaitingRoom::MarkSaved() {
  SetBytes(place_, changes_.data(), kernels::kSaved, buckets().rows);
}

void WaitingRoom::KeepPartitions(int64_t begin, int64_t end) {
  const int64_t bytes_each = buckets().flat().size / kPartitions;
  SetBytes(place_, buckets().data, 0, begin * bytes_each);
  SetBytes(place_, buckets().data + end * bytes_each, 0, (kPartitions - end) * bytes_each);
}

void WaitingRoom::Clear() {
  SetBytes(place_, buckets_.data(), 0, buckets().flat().size);
  MarkSaved();
}

}  // namespace sparsefluid
