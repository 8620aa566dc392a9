#include "paddle/kernels/key_index.h"

#include <atomic>
#include <numeric>
#include <vector>

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cpu/growing_buckets.h"
#include "paddle/platform/memory/allocator.h"

namespace sparsefluid::kernels::cpu {
namespace {

constexpr int64_t kKeysInPiece = 2 * PieceFor(sizeof(Bucket));

// For at most kKeysInPiece. Returns how many are absent.
int64_t FindPiece(SplitBuckets buckets, Span<const int64_t> keys, Padding padding, int64_t* slots) {
  // The keys that are not in their homes are left for later, so that this loop has no branch.
  struct Miss {
    int64_t position;
    Bucket* home;
  };
  std::array<Miss, kKeysInPiece> late;
  int64_t count = 0;
  buckets.ForEachHome(keys, kAlways, /*reads_on=*/false, [&](int64_t i, Bucket& home) {
    const uint32_t match = home.Match(keys[i]);
    slots[i] = home.slots[std::countr_zero(match | 1U << (Bucket::kCells - 1))];
    late[count] = {i, &home};
    count += match == 0 ? 1 : 0;
  });
  for (const auto& [i, home] : SpanOf(late).Slice(0, count))
    Prefetch(home + (home->full() ? 1 : 0));
  int64_t absent = 0;
  for (const auto& [i, home] : SpanOf(late).Slice(0, count)) {
    const uint32_t* const slot = buckets.Search(keys[i], *home).SlotOf(keys[i]);
    slots[i] = slot != nullptr ? *slot : kNoSlot;
    absent += slot == nullptr && !padding.Is(keys[i]) ? 1 : 0;
  }
  for (int64_t i = 0; padding.enabled && i < keys.size; ++i) {
    slots[i] = keys[i] == padding.id ? kNoSlot : slots[i];
  }
  return absent;
}

// Completes the slots that a search left, in order of first appearance.
struct Insertion {
  static constexpr int64_t kBlock = 4096;

  SplitBuckets buckets;
  Span<const int64_t> keys;
  Padding padding;
  int64_t* slots;
  int64_t* key_by_slot;
  int64_t old_size;

  bool IsAbsent(int64_t i) const { return (slots[i] == kNoSlot) & !padding.Is(keys[i]); }

  // Both return the new size.

  int64_t OnOneThread() const {
    int64_t size = old_size;
    std::array<int64_t, kBlock> absent, positions;
    for (int64_t block = 0; block < keys.size; block += kBlock) {
      // Which keys are absent cannot be predicted, so they are listed without a branch.
      int64_t count = 0;
      for (int64_t i = block, end = std::min(block + kBlock, keys.size); i < end; ++i) {
        positions[count] = i;
        count += IsAbsent(i) ? 1 : 0;
      }
      for (int64_t j = 0; j < count; ++j) absent[j] = keys[positions[j]];
      const auto insert = [&](int64_t j, Bucket& home) {
        Bucket& bucket = buckets.Search(absent[j], home);
        if (const uint32_t* const slot = bucket.SlotOf(absent[j])) {
          slots[positions[j]] = *slot;
          return;
        }
        bucket.Add(absent[j], size);
        key_by_slot[size] = absent[j];
        slots[positions[j]] = size++;
      };
      buckets.ForEachHome({absent.data(), count}, kAlways, /*reads_on=*/true, insert);
    }
    return size;
  }

  // Each thread adds the keys of one range of buckets, with their first positions for slots. The
  // positions that find themselves there are then numbered. That is about three times the work of
  // OnOneThread.
  int64_t OnThreads(int range_bits) const {
    const Scratch<uint32_t*> cell_memory(CPUPlace(), keys.size);
    uint32_t** const cells = cell_memory.data();  // Null for a key that was present.
    std::vector<int64_t> firsts(CeilDiv(keys.size, kKeysInPiece) + 1);
    std::vector<char> spills(size_t{1} << range_bits);

    ParallelFor(std::ssize(spills), 1, [&](int64_t range, int64_t /*end*/) {
      spills[range] = static_cast<char>(!ClaimRange(range, range_bits, /*may_spill=*/false));
    });
    for (int64_t range = 0; range < std::ssize(spills); ++range) {
      if (spills[range] != 0) ClaimRange(range, range_bits, /*may_spill=*/true);
    }

    // Until they are numbered, the first appearances are the positions left with kNoSlot.
    ParallelFor(keys.size, kKeysInPiece, [&](int64_t begin, int64_t end) {
      std::fill(cells + begin, cells + end, nullptr);
      int64_t count = 0;
      const auto absent = [&](int64_t j) { return IsAbsent(begin + j); };
      buckets.ForEachHome(keys.Slice(begin, end), absent, /*reads_on=*/false,
                          [&](int64_t j, Bucket& home) {
                            const int64_t i = begin + j;
                            cells[i] = buckets.Search(keys[i], home).SlotOf(keys[i]);
                            slots[i] = *cells[i] == i ? kNoSlot : *cells[i];
                            count += *cells[i] == i ? 1 : 0;
                          });
      firsts[begin / kKeysInPiece + 1] = count;
    });
    firsts[0] = old_size;
    std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
    ParallelFor(keys.size, kKeysInPiece, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin, slot = firsts[begin / kKeysInPiece]; i < end; ++i) {
        if (cells[i] == nullptr || slots[i] != kNoSlot) continue;
        *std::exchange(cells[i], nullptr) = slot;
        key_by_slot[slot] = keys[i];
        slots[i] = slot++;
      }
    });
    ParallelFor(keys.size, kKeysInPiece, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        if (cells[i] != nullptr) slots[i] = slots[slots[i]];
      }
    });
    return firsts.back();
  }

  // Returns false, and stops, at a key that would leave the range if it may not.
  bool ClaimRange(int64_t range, int bits, bool may_spill) const {
    std::array<uint8_t, kBlock> is_ours;
    std::array<int64_t, kBlock> ours, positions;
    bool fits = true;
    for (int64_t block = 0; fits && block < keys.size; block += kBlock) {
      const Insertion self = *this;  // A private copy cannot alias what the loops write.
      const int64_t size = std::min(kBlock, keys.size - block);
      for (int64_t j = 0; j < size; ++j) {
        const auto its_range = static_cast<int64_t>(Mix(self.keys[block + j]) >> (64 - bits));
        is_ours[j] = self.IsAbsent(block + j) & (its_range == range);
      }
      int64_t count = 0;
      for (int64_t j = 0; j < size; count += is_ours[j++]) positions[count] = block + j;
      for (int64_t j = 0; j < count; ++j) ours[j] = keys[positions[j]];

      buckets.ForEachHome(
          {ours.data(), count}, kAlways, /*reads_on=*/true, [&](int64_t j, Bucket& home) {
            const Buckets& its = buckets.Of(ours[j]);
            Bucket* const bucket =
                may_spill ? &buckets.Search(ours[j], home)
                          : its.SearchBefore(ours[j], (range + 1) << (its.bits - bits));
            fits = fits && bucket != nullptr;
            if (fits && bucket->Match(ours[j]) == 0) bucket->Add(ours[j], positions[j]);
          });
    }
    return fits;
  }
};

class CpuKeyIndex final : public KeyIndex {
 public:
  void Reserve(int64_t count, int64_t perhaps_more) override {
    memory_.Reserve(count + perhaps_more);
  }

  int64_t Find(Span<const int64_t> keys, Padding padding, int64_t* slots) const override {
    std::atomic<int64_t> absent = 0;
    ParallelFor(keys.size, kKeysInPiece, [&](int64_t begin, int64_t end) {
      absent += FindPiece(memory_.buckets(), keys.Slice(begin, end), padding, slots + begin);
    });
    return absent;
  }

  int64_t FindOrInsert(Span<const int64_t> keys, Padding padding, int64_t* slots,
                       FunctionRef<int64_t*(int64_t)> make_room, SlotRange* latest) override {
    const int64_t absent = Find(keys, padding, slots);
    if (absent == 0) return 0;
    int64_t* const key_by_slot = make_room(absent);
    const Insertion insertion{memory_.buckets(), keys, padding, slots, key_by_slot, latest->end};

    constexpr int64_t kLeastRanges = 8;
    const int64_t most_ranges = keys.size <= kMaxKeys ? absent / kKeysInPiece : 0;
    const int64_t ranges =
        most_ranges < kLeastRanges ? 1 : std::min<int64_t>(most_ranges, ThreadCount());
    const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(ranges))) - 1;
    *latest = {latest->end,
               ranges < kLeastRanges ? insertion.OnOneThread() : insertion.OnThreads(bits)};
    return latest->end - latest->begin;
  }

  void Erase(Span<const int64_t> keys) override {
    const SplitBuckets buckets = memory_.buckets();
    buckets.ForEachHome(keys, kAlways, /*reads_on=*/true,
                        [&](int64_t i, Bucket& /*home*/) { buckets.Of(keys[i]).Erase(keys[i]); });
  }

  void Renumber(Span<const int64_t> keys, const int64_t* slots) override {
    const SplitBuckets buckets = memory_.buckets();
    buckets.ForEachHome(keys, kAlways, /*reads_on=*/false, [&](int64_t i, Bucket& home) {
      *buckets.Search(keys[i], home).SlotOf(keys[i]) = slots[i];
    });
  }

  void Clear() override { memory_.Clear(); }
  int64_t bytes() const override { return memory_.bytes(); }

  void CountProbes(Span<const int64_t> keys, int64_t* probes) const override {
    for (int64_t i = 0; i < keys.size; ++i) {
      const Buckets& buckets = memory_.buckets().Of(keys[i]);
      probes[i] = 1 + buckets.Distance(buckets.Home(keys[i]), buckets.Search(keys[i]));
    }
  }

 private:
  GrowingBuckets memory_;
};

}  // namespace

std::unique_ptr<KeyIndex> NewKeyIndex() { return std::make_unique<CpuKeyIndex>(); }

}  // namespace sparsefluid::kernels::cpu
