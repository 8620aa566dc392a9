// Open addressing over buckets of one cache line, so that a search usually costs one miss, which
// a prefetch hides.
#pragma once

#include <array>
#include <bit>

#include "paddle/base/random.h"
#include "paddle/kernels/cpu/rows.h"

namespace sparsefluid::kernels::cpu {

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
#elif defined(__AVX2__)
    const __m256i first_four = _mm256_cmpeq_epi64(
        _mm256_load_si256(reinterpret_cast<const __m256i*>(this)), _mm256_set1_epi64x(key));
    const uint32_t equal =
        _mm256_movemask_pd(_mm256_castsi256_pd(first_four)) | uint32_t{keys[4] == key} << 4;
#else
    uint32_t equal = 0;
    for (uint32_t cell = 0; cell < kCells; ++cell) equal |= uint32_t{keys[cell] == key} << cell;
#endif
    return equal & ((1U << used) - 1);
  }

  // Null if the key is not here.
  uint32_t* SlotOf(int64_t key) {
    const uint32_t match = Match(key);
    return match != 0 ? slots.data() + std::countr_zero(match) : nullptr;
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

  // The bucket that holds `key`, or else the first with room for it.
  int64_t Search(int64_t key) const {
    int64_t at = Home(key);
    while (data[at].Match(key) == 0 && data[at].full()) at = Next(at);
    return at;
  }

  // The same, but null if that is not among the buckets before `end`, from the key's home on. So
  // threads can fill separate ranges.
  Bucket* SearchBefore(int64_t key, int64_t end) const {
    int64_t at = Home(key);
    while (at < end && data[at].Match(key) == 0 && data[at].full()) ++at;
    return at < end ? data + at : nullptr;
  }

  // A search stops at a bucket with room, so a key that spilled past the hole must move back.
  void Erase(int64_t present_key) const {
    int64_t hole = Search(present_key);
    bool was_full = data[hole].full();
    data[hole].Remove(std::countr_zero(data[hole].Match(present_key)));
    for (int64_t at = Next(hole); was_full; at = Next(at)) {
      Bucket& bucket = data[at];
      was_full = bucket.full();
      for (uint32_t cell = 0; cell < bucket.used; ++cell) {
        if (Distance(Home(bucket.keys[cell]), at) < Distance(hole, at)) continue;
        data[hole].Add(bucket.keys[cell], bucket.slots[cell]);
        bucket.Remove(cell);
        hole = at;
        break;
      }
    }
  }
};

// While an index grows it has two sets of buckets. The keys whose homes are among the first `moved`
// of `old` live in `grown`, and the copies that they left behind are never looked for.
struct SplitBuckets {
  Buckets old, grown;
  int64_t moved = 0;

  const Buckets& Of(int64_t key) const { return old.Home(key) < moved ? grown : old; }

  // As Buckets::Search, given the key's home.
  Bucket& Search(int64_t key, Bucket& home) const {
    if (home.Match(key) != 0 || !home.full()) [[likely]]
      return home;
    return Of(key).data[Of(key).Search(key)];
  }

  // Calls visit(i, home) for the wanted positions of `keys`, prefetching each key's home. A search
  // for an absent key often goes on to the next bucket, so with `reads_on` that one is prefetched
  // too.
  template <class Wanted, class Visit>
  [[gnu::always_inline]] void ForEachHome(Span<const int64_t> keys, Wanted wanted, bool reads_on,
                                          Visit visit) const {
    // Hashing a few keys at a time leaves the memory no time to fall idle.
    constexpr int64_t kBlock = 32, kAhead = 4 * kBlock, kRing = 2 * kAhead;
    std::array<Bucket*, kRing> homes;
    const auto hash_block = [&](int64_t first) {
      FindHomes(keys.Slice(first, std::min(first + kBlock, keys.size)), &homes[first % kRing]);
    };
    const LinePrefetcher prefetch_line;
    const auto prefetch = [&](uint64_t i) {
      if (!wanted(i)) return;
      prefetch_line(homes[i % kRing]);
      if (reads_on) Prefetch(homes[i % kRing] + 1);
    };
    for (int64_t first = 0; first < std::min(kAhead, keys.size); first += kBlock) hash_block(first);
    for (int64_t i = 0; i < std::min(kAhead, keys.size); ++i) prefetch(i);
    for (int64_t first = 0; first < keys.size; first += kBlock) {
      if (first + kAhead < keys.size) hash_block(first + kAhead);
      for (int64_t i = first, end = std::min(first + kBlock, keys.size); i < end; ++i) {
        if (i + kAhead < keys.size) prefetch(i + kAhead);
        if (wanted(i)) visit(i, *homes[i & (kRing - 1)]);
      }
    }
  }

 private:
  [[gnu::always_inline]] void FindHomes(Span<const int64_t> keys, Bucket** homes) const {
    const SplitBuckets both = *this;
    if (moved == 0) {
      for (int64_t j = 0; j < keys.size; ++j) homes[j] = both.old.data + both.old.Home(keys[j]);
      return;
    }
    for (int64_t j = 0; j < keys.size; ++j) {
      const int64_t at = both.old.Home(keys[j]);
      homes[j] = at < both.moved ? both.grown.data + both.grown.Home(keys[j]) : both.old.data + at;
    }
  }
};

inline constexpr auto kAlways = [](int64_t /*i*/) { return true; };

}  // namespace sparsefluid::kernels::cpu
