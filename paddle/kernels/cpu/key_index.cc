// Open addressing over buckets of one cache line, so that a search usually costs one miss, which
// a prefetch hides.
#include "paddle/kernels/key_index.h"

#include <array>
#include <atomic>
#include <bit>
#include <utility>
#include <vector>

#include "paddle/base/random.h"
#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cpu/rows.h"
#include "paddle/platform/memory/allocator.h"
#include "paddle/platform/memory/growing_memory.h"
#include "paddle/platform/parallel.h"

#ifdef __AVX512F__
#include <immintrin.h>
#endif

namespace sparsefluid::kernels::cpu {
namespace {

// Zeroed memory is an empty bucket. Counting the cells in use leaves every key free for users.
struct alignas(64) Bucket {
  static constexpr uint32_t kCells = 5;

  std::array<int64_t, kCells> keys;
  std::array<uint32_t, kCells> slots;
  uint32_t used;

  bool full() const { return used == kCells; }

  // A bit for the cell that holds `key`, if one does.
  uint32_t Match(int64_t key) const {
#ifdef __AVX512F__
    const uint32_t equal = _mm512_cmpeq_epi64_mask(_mm512_load_si512(this), _mm512_set1_epi64(key));
#else
    uint32_t equal = 0;
    for (uint32_t cell = 0; cell < kCells; ++cell) equal |= uint32_t{keys[cell] == key} << cell;
#endif
    return equal & ((1U << used) - 1);
  }

  void Add(int64_t key, int64_t slot) {
    keys[used] = key;
    slots[used++] = slot;
  }
  void Remove(uint32_t cell) {
    --used;
    keys[cell] = keys[used];
    slots[cell] = slots[used];
  }
};

// A power of two of buckets. A key's home is the top of its hash, so doubling keeps keys in order
// and a rehash streams through memory.
struct Buckets {
  Bucket* data = nullptr;
  int bits = 0;

  int64_t count() const { return int64_t{1} << bits; }
  int64_t capacity() const { return count() * Bucket::kCells * 7 / 10; }
  int64_t Home(int64_t key) const { return static_cast<int64_t>(Mix(key) >> (64 - bits)); }
  int64_t Next(int64_t at) const { return (at + 1) & (count() - 1); }
  int64_t Distance(int64_t from, int64_t to) const { return (to - from) & (count() - 1); }

  struct Stop {
    int64_t bucket;
    int64_t slot;  // kNoSlot if the search ended at a bucket with room.
  };
  Stop Search(int64_t key, int64_t at) const {
    for (;; at = Next(at)) {
      const Bucket& bucket = data[at];
      if (const uint32_t match = bucket.Match(key)) {
        return {at, bucket.slots[std::countr_zero(match)]};
      }
      if (!bucket.full()) return {at, kNoSlot};
    }
  }

  struct Cell {
    int64_t bucket;
    uint32_t cell;
  };
  Cell Locate(int64_t present_key, int64_t at) const {
    while (data[at].Match(present_key) == 0) at = Next(at);
    return {at, static_cast<uint32_t>(std::countr_zero(data[at].Match(present_key)))};
  }

  // A search stops at a bucket with room, so a key that spilled past this one must move back.
  void Vacate(Cell hole) const {
    bool was_full = data[hole.bucket].full();
    data[hole.bucket].Remove(hole.cell);
    for (int64_t at = Next(hole.bucket); was_full; at = Next(at)) {
      Bucket& bucket = data[at];
      was_full = bucket.full();
      for (uint32_t cell = 0; cell < bucket.used; ++cell) {
        if (Distance(Home(bucket.keys[cell]), at) < Distance(hole.bucket, at)) continue;
        data[hole.bucket].Add(bucket.keys[cell], bucket.slots[cell]);
        bucket.Remove(cell);
        hole.bucket = at;
        break;
      }
    }
  }

  // Calls visit(i, home) for the wanted positions of [begin, end), prefetching each key's home
  // bucket. A search for an absent key often goes on to the next bucket, so that one can be
  // prefetched too.
  template <class Wanted, class ExpectAbsent, class Visit>
  [[gnu::always_inline]] void ForEachHome(const int64_t* keys, int64_t begin, int64_t end,
                                          Wanted wanted, ExpectAbsent expect_absent,
                                          Visit visit) const {
    constexpr int64_t kBlock = 1024;
    constexpr int64_t kAhead = 48;
    std::array<int64_t, kBlock + kAhead> homes;
    for (int64_t block = begin; block < end; block += kBlock) {
      const int64_t hashed = std::min(kBlock + kAhead, end - block);
      for (int64_t j = 0; j < hashed; ++j) homes[j] = Home(keys[block + j]);
      for (int64_t j = block == begin ? -kAhead : 0; j < std::min(kBlock, hashed); ++j) {
        if (j + kAhead < hashed && wanted(block + j + kAhead)) {
          Prefetch(data + homes[j + kAhead]);
          if (expect_absent(block + j)) Prefetch(data + homes[j + kAhead] + 1);
        }
        if (j >= 0 && wanted(block + j)) visit(block + j, homes[j]);
      }
    }
  }
};

// Each thread fills the new buckets that its old ones turn into. The few keys that overflow into
// another thread's buckets are inserted after the threads are done.
void MoveKeys(Buckets from, Buckets to) {
  constexpr int64_t kPiece = 8 * PieceFor(sizeof(Bucket));
  const int growth = to.bits - from.bits;
  std::vector<std::vector<std::pair<int64_t, uint32_t>>> strays(CeilDiv(from.count(), kPiece));
  ParallelFor(from.count(), kPiece, [=, &strays](int64_t begin, int64_t end) {
    const int64_t first = begin << growth;
    const int64_t last = end << growth;
    for (const Bucket& old : Span<const Bucket>{from.data + begin, end - begin}) {
      for (uint32_t cell = 0; cell < old.used; ++cell) {
        int64_t at = to.Home(old.keys[cell]);
        while (first <= at && at < last && to.data[at].full()) ++at;
        if (first <= at && at < last) {
          to.data[at].Add(old.keys[cell], old.slots[cell]);
        } else {
          strays[begin / kPiece].emplace_back(old.keys[cell], old.slots[cell]);
        }
      }
    }
  });
  for (const auto& piece : strays) {
    for (const auto& [key, slot] : piece)
      to.data[to.Search(key, to.Home(key)).bucket].Add(key, slot);
  }
}

constexpr auto kAlways = [](int64_t /*i*/) { return true; };
constexpr auto kNever = [](int64_t /*i*/) { return false; };

class CpuKeyIndex final : public KeyIndex {
 public:
  CpuKeyIndex() { Rehash(4); }

  void Reserve(int64_t count) override {
    Buckets larger = buckets_;
    while (larger.capacity() < count) ++larger.bits;
    if (larger.bits > buckets_.bits) Rehash(larger.bits);
  }

  int64_t Find(Span<const int64_t> keys, Padding padding, int64_t* slots) const override {
    std::atomic<int64_t> absent = 0;
    ParallelFor(keys.size, 2 * PieceFor(sizeof(Bucket)), [&](int64_t begin, int64_t end) {
      absent += FindPiece(buckets_, keys.Slice(begin, end), padding, slots + begin);
    });
    return absent;
  }

  int64_t Insert(Span<const int64_t> keys, Padding padding, int64_t* slots, int64_t* key_by_slot,
                 SlotRange* latest) override {
    const Buckets buckets = buckets_;
    int64_t size = latest->end;
    const auto absent = [=](int64_t i) { return slots[i] == kNoSlot && !padding.Is(keys[i]); };
    buckets.ForEachHome(keys.data, 0, keys.size, absent, kAlways, [&](int64_t i, int64_t home) {
      Buckets::Stop stop = buckets.Search(keys[i], home);
      if (stop.slot == kNoSlot) {
        stop.slot = size++;
        buckets.data[stop.bucket].Add(keys[i], stop.slot);
        key_by_slot[stop.slot] = keys[i];
      }
      slots[i] = stop.slot;
    });
    *latest = {latest->end, size};
    return latest->end - latest->begin;
  }

  void Erase(Span<const int64_t> keys) override {
    const Buckets buckets = buckets_;
    buckets.ForEachHome(keys.data, 0, keys.size, kAlways, kAlways, [&](int64_t i, int64_t home) {
      buckets.Vacate(buckets.Locate(keys[i], home));
    });
  }

  void Renumber(Span<const int64_t> keys, const int64_t* slots) override {
    const Buckets buckets = buckets_;
    buckets.ForEachHome(keys.data, 0, keys.size, kAlways, kNever, [&](int64_t i, int64_t home) {
      const auto [bucket, cell] = buckets.Locate(keys[i], home);
      buckets.data[bucket].slots[cell] = slots[i];
    });
  }

  void Clear() override { SetBytes(CPUPlace(), buckets_.data, 0, bytes()); }
  int64_t bytes() const override { return buckets_.count() * int64_t{sizeof(Bucket)}; }

  void CountProbes(Span<const int64_t> keys, int64_t* probes) const override {
    for (int64_t i = 0; i < keys.size; ++i) {
      const int64_t home = buckets_.Home(keys[i]);
      probes[i] = 1 + buckets_.Distance(home, buckets_.Search(keys[i], home).bucket);
    }
  }

 private:
  static int64_t FindPiece(Buckets buckets, Span<const int64_t> keys, Padding padding,
                           int64_t* slots) {
    int64_t absent = 0;
    const auto often_absent = [&](int64_t i) { return 4 * absent > i; };
    buckets.ForEachHome(keys.data, 0, keys.size, kAlways, often_absent,
                        [&](int64_t i, int64_t home) {
                          const int64_t slot = buckets.Search(keys[i], home).slot;
                          const bool skipped = padding.Is(keys[i]);
                          slots[i] = skipped ? kNoSlot : slot;
                          absent += slot == kNoSlot && !skipped ? 1 : 0;
                        });
    return absent;
  }

  void Rehash(int bits) {
    auto memory = GrowingMemory::On(CPUPlace());
    memory->Reserve(int64_t{sizeof(Bucket)} << bits);
    const Buckets larger{memory->as<Bucket>(), bits};
    // The pages are already zero. Writing them first makes each fault once, and on several threads.
    SetBytes(CPUPlace(), larger.data, 0, larger.count() * int64_t{sizeof(Bucket)});
    if (memory_) MoveKeys(buckets_, larger);
    memory_ = std::move(memory);
    buckets_ = larger;
  }

  std::unique_ptr<GrowingMemory> memory_;
  Buckets buckets_;
};

}  // namespace

std::unique_ptr<KeyIndex> NewKeyIndex() { return std::make_unique<CpuKeyIndex>(); }

}  // namespace sparsefluid::kernels::cpu
