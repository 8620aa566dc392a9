#include "paddle/table/eviction_queue.h"

#include <algorithm>
#include <bit>

namespace sparsefluid {
namespace {

constexpr int64_t kLeastWindow = 256;  // Many entries may have been used since.

// Evenly spaced among the first `size`.
std::vector<int64_t> SampleOf(const int64_t* values, int64_t size, Place place) {
  constexpr int64_t kMostSamples = 1024;
  std::vector<int64_t> slots(std::min(size, kMostSamples));
  for (int64_t i = 0; i < std::ssize(slots); ++i) slots[i] = i * size / std::ssize(slots);
  return IndexLists(place)
      .Take(values, ListOn(place, CPUPlace(), SpanOf(slots)))
      .ToVector<int64_t>();
}

// The item that would be at that position in order, or `otherwise` if there are too few.
template <class T>
T NthOr(std::vector<T> items, int64_t position, T otherwise) {
  if (position >= std::ssize(items)) return otherwise;
  std::nth_element(items.begin(), items.begin() + position, items.end());
  return items[position];
}

// Stable, for values up to `most`.
Tensor SortedBy(const int64_t* values, int64_t most, const Tensor& slots) {
  const IndexLists lists(slots.place());
  const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(most) | 1));
  return lists.Take(slots, lists.Order(lists.Take(values, slots), bits));
}

}  // namespace

Tensor EvictionQueue::UnusedSince(const KeyedColumns& columns, int64_t time) {
  if (horizon_ < time - 1) RefillWithOldest(columns, 0, time - 1);
  const Span<const int64_t> times = Items(times_).Slice(next_, times_.numel());
  const int64_t expired = std::lower_bound(times.begin(), times.end(), time) - times.begin();
  return Pop(columns, expired, expired);
}

bool EvictionQueue::MayHaveKeys(const KeyedColumns& columns, int64_t count) {
  if (next_ == keys_.numel() && !is_spent_) {
    is_by_count() ? RefillWithRarest(columns, 2 * count) : RefillWithOldest(columns, 2 * count, -1);
  }
  return next_ < keys_.numel();
}

Tensor EvictionQueue::SomeFirst(const KeyedColumns& columns, int64_t count) {
  return Pop(columns, std::min(std::max(count, kLeastWindow), keys_.numel() - next_), count);
}

std::vector<Standing> EvictionQueue::FirstStandings(const KeyedColumns& columns, int64_t count) {
  std::vector<Standing> standings;
  while (standings.empty() && MayHaveKeys(columns, count)) {
    const int64_t window = std::min(std::max(4 * count, kLeastWindow), keys_.numel() - next_);
    for (const int64_t good : Inspect(columns, window).second.ToVector<int64_t>()) {
      if (std::ssize(standings) == count) break;
      standings.push_back(
          {is_by_count() ? Items(counts_)[next_ + good] : INT64_MAX, Items(times_)[next_ + good]});
    }
    if (standings.empty()) next_ += window;
  }
  return standings;
}

void EvictionQueue::RefillWithOldest(const KeyedColumns& columns, int64_t keys_wanted,
                                     int64_t time_wanted) {
  *this = {};
  const int64_t size = columns.size();
  const auto* const last_use = columns.As<const int64_t>(kLastUse);
  const std::vector<int64_t> times = SampleOf(last_use, size, columns.place());
  const int64_t position = std::ssize(times) * std::max(keys_wanted, size / 4) / (size + 1);
  const int64_t latest = times.empty() ? -1 : std::ranges::max(times);
  const int64_t horizon = std::max(time_wanted, NthOr(times, position, latest));
  const Tensor slots =
      IndexLists(columns.place())
          .Where(kernels::IsBetween<int64_t>{last_use, INT64_MIN, horizon}, 0, size);
  Keep(columns, SortedBy(last_use, horizon, slots), horizon);
}

void EvictionQueue::RefillWithRarest(const KeyedColumns& columns, int64_t keys_wanted) {
  *this = EvictionQueue(counted_before_);
  const int64_t size = columns.size();
  const auto* const last_use = columns.As<const int64_t>(kLastUse);
  const auto* const counts = columns.As<const int64_t>(kCount);
  const std::vector<int64_t> some_times = SampleOf(last_use, size, columns.place());
  const std::vector<int64_t> some_counts = SampleOf(counts, size, columns.place());
  std::vector<Standing> sample;
  for (size_t i = 0; i < some_times.size(); ++i) {
    if (some_times[i] < counted_before_) sample.push_back({some_counts[i], some_times[i]});
  }
  const int64_t position = std::ssize(some_times) * std::max(keys_wanted, size / 16) / (size + 1);
  const Standing last = NthOr(sample, position, {INT64_MAX, INT64_MAX});
  const IndexLists lists(columns.place());
  const Tensor rare = lists.Where(
      kernels::IsRare{counts, last_use, counted_before_, last.count, last.last_use}, 0, size);
  const Tensor slots = SortedBy(counts, last.count, SortedBy(last_use, counted_before_, rare));
  counts_ = lists.Take(counts, slots);
  counts_.MoveTo(CPUPlace());
  Keep(columns, slots, counted_before_ - 1);
  is_spent_ = slots.numel() == 0;
}

void EvictionQueue::Keep(const KeyedColumns& columns, const Tensor& ordered_slots,
                         int64_t horizon) {
  const IndexLists lists(columns.place());
  times_ = lists.Take(columns.As<const int64_t>(kLastUse), ordered_slots);
  times_.MoveTo(CPUPlace());
  keys_ = lists.Take(columns.keys(), ordered_slots);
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
