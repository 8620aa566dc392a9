// One parallel pass deals the entries into groups by the top bits of their ids. Each group then
// fits in the cache, where one thread finishes it.
#include "paddle/kernels/cpu/merge/sorted_rows.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "paddle/kernels/cpu/rows.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::kernels::cpu {
namespace {

constexpr int64_t kIdsPerChunk = 1 << 14;
constexpr int64_t kIdsPerGroup = 1 << 11;
constexpr int kMaxGroupBits = 10;
constexpr int kMaxDigitBits = 11;
constexpr int64_t kFewEntries = 16;

int BitWidth(uint64_t value) { return static_cast<int>(std::bit_width(value)); }

// Ids are sorted by their distance from the lowest, so only the bits that differ cost anything.
struct IdRange {
  int64_t low = INT64_MAX;
  int64_t high = INT64_MIN;

  void Include(int64_t id) {
    low = std::min(low, id);
    high = std::max(high, id);
  }
  uint64_t Offset(int64_t id) const { return static_cast<uint64_t>(id) - low; }
  int bits() const { return BitWidth(Offset(high)); }
};

void InsertionSort(Span<Entry> entries) {
  for (int64_t i = 1; i < entries.size; ++i) {
    const Entry moving = entries[i];
    int64_t at = i;
    for (; at > 0 && entries[at - 1].id > moving.id; --at) entries[at] = entries[at - 1];
    entries[at] = moving;
  }
}

template <class Digit>
void CountingSort(Span<const Entry> from, Entry* to, int bits, Digit digit) {
  std::array<int64_t, 1 << kMaxDigitBits> storage;
  const Span<int64_t> cursors{storage.data(), int64_t{1} << bits};
  std::fill(cursors.begin(), cursors.end(), 0);
  for (const Entry& entry : from) ++cursors[digit(entry) & (cursors.size - 1)];
  std::exclusive_scan(cursors.begin(), cursors.end(), cursors.begin(), int64_t{0});
  for (const Entry& entry : from) to[cursors[digit(entry) & (cursors.size - 1)]++] = entry;
}

// Two digits settle nearly all entries even of 64-bit keys; only the ties are sorted further.
void Sort(Span<Entry> entries, Entry* spare) {
  if (entries.size <= kFewEntries) return InsertionSort(entries);
  IdRange range;
  for (const Entry& entry : entries) range.Include(entry.id);
  if (range.low == range.high) return;

  const int digit_bits = std::min({BitWidth(entries.size), kMaxDigitBits, (range.bits() + 1) / 2});
  const int unsorted_bits = std::max(range.bits() - 2 * digit_bits, 0);
  const auto top = [=](const Entry& entry) {
    return static_cast<int64_t>(range.Offset(entry.id) >> unsorted_bits);
  };
  CountingSort(entries, spare, digit_bits, top);
  CountingSort({spare, entries.size}, entries.data, digit_bits,
               [=](const Entry& entry) { return top(entry) >> digit_bits; });

  for (int64_t begin = 0, end = 0; unsorted_bits > 0 && begin < entries.size; begin = end) {
    while (++end < entries.size && top(entries[end]) == top(entries[begin])) {
    }
    if (end - begin > 1) Sort(entries.Slice(begin, end), spare);
  }
}

struct Stretch {
  const RowList* list;
  int64_t begin, end;
};

// Consecutive rows, perhaps of several short lists, that one thread deals.
using Chunk = std::vector<Stretch>;

template <class Visit>
void ForEachEntry(Stretch stretch, Visit visit) {
  const RowList list = *stretch.list;
  int64_t i = stretch.begin;
  if (!list.bags.pooled()) {
    for (; i < stretch.end; ++i) visit(Entry{list.ids[i], list.first_row + i * list.row_bytes});
  }
  for (int64_t bag = list.bags.BagOf(i); i < stretch.end; ++bag) {
    for (const int64_t end = std::min(stretch.end, list.bags.offsets[bag + 1]); i < end; ++i) {
      visit(Entry{list.ids[i], list.first_row + bag * list.row_bytes});
    }
  }
}

std::vector<Chunk> CutIntoChunks(const std::vector<RowList>& lists) {
  std::vector<Chunk> chunks;
  int64_t room = 0;
  for (const RowList& list : lists) {
    for (int64_t begin = 0, end = 0; begin < list.ids.size; begin = end) {
      if (room == 0) {
        chunks.emplace_back();
        room = kIdsPerChunk;
      }
      end = std::min(list.ids.size, begin + room);
      room -= end - begin;
      chunks.back().push_back({&list, begin, end});
    }
  }
  return chunks;
}

IdRange RangeOf(const std::vector<Chunk>& chunks) {
  std::vector<IdRange> ranges(chunks.size());
  ParallelFor(std::ssize(chunks), 1, [&](int64_t chunk, int64_t /*end*/) {
    IdRange range;
    for (const Stretch& stretch : chunks[chunk]) {
      for (const int64_t id : stretch.list->ids.Slice(stretch.begin, stretch.end))
        range.Include(id);
    }
    ranges[chunk] = range;
  });
  IdRange all;
  for (const IdRange& range : ranges)
    all = {std::min(all.low, range.low), std::max(all.high, range.high)};
  return all;
}

// Returns where each group starts, and where the last one ends.
std::vector<int64_t> Deal(const std::vector<RowList>& lists, Span<Entry> entries) {
  if (entries.size == 0) return {0};
  const std::vector<Chunk> chunks = CutIntoChunks(lists);
  const IdRange range = RangeOf(chunks);
  const int group_bits = std::clamp(BitWidth(entries.size / kIdsPerGroup), 1, kMaxGroupBits);
  const int shift = std::max(range.bits() - group_bits, 0);
  const auto group_of = [=](int64_t id) { return range.Offset(id) >> shift; };
  const auto groups = static_cast<int64_t>(group_of(range.high)) + 1;

  using Cursors = std::array<int64_t, 1 << kMaxGroupBits>;
  const Scratch<Cursors> by_chunk(CPUPlace(), std::ssize(chunks));
  ParallelFor(std::ssize(chunks), 1, [&](int64_t chunk, int64_t /*end*/) {
    int64_t* const tally = by_chunk.data()[chunk].data();
    std::fill_n(tally, groups, 0);
    const auto group = group_of;
    for (const Stretch& stretch : chunks[chunk]) {
      for (const int64_t id : stretch.list->ids.Slice(stretch.begin, stretch.end))
        ++tally[group(id)];
    }
  });

  std::vector<int64_t> starts = {0};
  for (int64_t group = 0, next = 0; group < groups; ++group) {
    for (Cursors& cursors : by_chunk.span()) next += std::exchange(cursors[group], next);
    starts.push_back(next);
  }

  ParallelFor(std::ssize(chunks), 1, [&](int64_t chunk, int64_t /*end*/) {
    int64_t* const cursors = by_chunk.data()[chunk].data();
    for (const Stretch& stretch : chunks[chunk]) {
      ForEachEntry(stretch, [=](Entry entry) {
        Entry* const to = &entries[cursors[group_of(entry.id)]++];
        *to = entry;
        Prefetch(to + kLineBytes / sizeof(Entry));  // There are too many streams for the hardware.
      });
    }
  });
  return starts;
}

// A growing table's hot keys come early, and so crowd into the first group. Groups that are cut
// afresh from the sorted entries are about equal, unless one id has more rows than a group.
std::vector<int64_t> EvenStarts(Span<const Entry> sorted) {
  const auto by_id = [](const Entry& a, const Entry& b) { return a.id < b.id; };
  std::vector<int64_t> starts = {0};
  while (starts.back() < sorted.size) {
    const Entry* const last = sorted.data + std::min(starts.back() + kIdsPerGroup, sorted.size) - 1;
    const bool ends_a_run = last + 1 == sorted.end() || last[1].id != last->id;
    const Entry* const end =
        ends_a_run ? last + 1 : std::upper_bound(last, sorted.end(), *last, by_id);
    starts.push_back(end - sorted.data);
  }
  return starts;
}

int64_t CountIds(const std::vector<RowList>& lists) {
  int64_t count = 0;
  for (const RowList& list : lists) count += list.ids.size;
  return count;
}

}  // namespace

SortedRows::SortedRows(const std::vector<RowList>& lists)
    : entries_(CPUPlace(), CountIds(lists)), starts_(Deal(lists, entries_.span())) {
  const Scratch<Entry> spare(CPUPlace(), starts_.back());
  ParallelFor(
      group_count(), starts_.back() < kIdsPerGroup ? 2 : 1, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          // A group of the usual size sorts through the stack, which is already in the cache.
          std::array<Entry, kIdsPerGroup> nearby;
          Sort(group(i), group(i).size <= kIdsPerGroup ? nearby.data() : spare.data() + starts_[i]);
        }
      });
  const auto is_crowded = [all = starts_.back()](int64_t begin, int64_t end) {
    return end - begin > std::max(all / 8, 2 * kIdsPerGroup);
  };
  if (std::adjacent_find(starts_.begin(), starts_.end(), is_crowded) != starts_.end())
    starts_ = EvenStarts(entries_.span());
}

}  // namespace sparsefluid::kernels::cpu
