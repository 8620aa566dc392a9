#include "paddle/table/eviction_queue.h"

#include <algorithm>
#include <bit>

namespace sparsefluid {
namespace {

constexpr int64_t kLeastWindow = 256;  // Many entries may have been used since.

// A time that some key has, and that about `count` keys are no later than.
int64_t EstimateTimeOf(int64_t count, const int64_t* times, int64_t size, Place place) {
  constexpr int64_t kMostSamples = 1024;
  if (size == 0) return -1;
  std::vector<int64_t> slots(std::min(size, kMostSamples));
  const int64_t samples = std::ssize(slots);
  for (int64_t i = 0; i < samples; ++i) slots[i] = i * size / samples;
  std::vector<int64_t> found =
      IndexLists(place).Take(times, Tensor::FromVector(slots).CopyTo(place)).ToVector<int64_t>();
  const auto chosen = found.begin() + std::min(samples * count / size, samples - 1);
  std::nth_element(found.begin(), chosen, found.end());
  return *chosen;
}

}  // namespace

Tensor EvictionQueue::UnusedSince(const KeyedColumns& columns, int64_t time) {
  if (horizon_ < time - 1) Refill(columns, 0, time - 1);
  const Span<const int64_t> times = Items(times_).Slice(next_, times_.numel());
  const int64_t expired = std::lower_bound(times.begin(), times.end(), time) - times.begin();
  return Pop(columns, expired, expired);
}

Tensor EvictionQueue::SomeOldest(const KeyedColumns& columns, int64_t count) {
  if (next_ == keys_.numel()) Refill(columns, 2 * count, -1);
  return Pop(columns, std::min(std::max(count, kLeastWindow), keys_.numel() - next_), count);
}

std::vector<int64_t> EvictionQueue::OldestTimes(const KeyedColumns& columns, int64_t count) {
  for (;;) {
    if (next_ == keys_.numel()) Refill(columns, 2 * count, -1);
    const int64_t window = std::min(std::max(4 * count, kLeastWindow), keys_.numel() - next_);
    std::vector<int64_t> times = Inspect(columns, window).second.ToVector<int64_t>();
    times.resize(std::min(std::ssize(times), count));
    for (int64_t& time : times) time = Items(times_)[next_ + time];
    if (!times.empty()) return times;
    next_ += window;
  }
}

void EvictionQueue::Refill(const KeyedColumns& columns, int64_t keys_wanted, int64_t time_wanted) {
  *this = {};
  const IndexLists lists(columns.place());
  const int64_t size = columns.size();
  const auto* const last_use = columns.As<const int64_t>(kLastUse);
  const int64_t horizon = std::max(time_wanted, EstimateTimeOf(std::max(keys_wanted, size / 4),
                                                               last_use, size, columns.place()));
  const Tensor slots =
      lists.Where(kernels::IsBetween<int64_t>{last_use, INT64_MIN, horizon}, 0, size);
  const Tensor times = lists.Take(last_use, slots);
  const Tensor order =
      lists.Order(times, static_cast<int>(std::bit_width(static_cast<uint64_t>(horizon) | 1)));
  times_ = lists.Take(times, order);
  times_.MoveTo(CPUPlace());
  keys_ = lists.Take(lists.Take(columns.keys(), slots), order);
  horizon_ = horizon;
}

std::pair<Tensor, Tensor> EvictionQueue::Inspect(const KeyedColumns& columns,
                                                 int64_t window) const {
  const Tensor slots = columns.SlotsOf(Items(keys_).Slice(next_, next_ + window));
  const kernels::IsBetween<int64_t> is_still_old{columns.As<const int64_t>(kLastUse), INT64_MIN,
                                                 horizon_, Items(slots).data};
  return {slots, IndexLists(columns.place()).Where(is_still_old, 0, window)};
}

Tensor EvictionQueue::Pop(const KeyedColumns& columns, int64_t window, int64_t most) {
  const IndexLists lists(columns.place());
  const auto [slots, good] = Inspect(columns, window);
  if (good.numel() <= most) {
    next_ += window;
    return lists.Take(slots, good);
  }
  next_ += ReadBack(columns.place(), Items(good).data + most);
  return lists.Take(slots, good.SliceRows(0, most));
}

}  // namespace sparsefluid
