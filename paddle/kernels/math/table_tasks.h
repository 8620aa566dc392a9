// A table's bookkeeping, as functions of a position that are the same on every device.
// TableKernels runs them.
#pragma once

#include <variant>

#include "paddle/base/halves.h"
#include "paddle/base/partitions.h"
#include "paddle/kernels/math/ids.h"

namespace sparsefluid::kernels {

// Whether a slot has changed, with a bit for each reader of the changes. Checkpoints have the first
// two.
using Change = uint8_t;
inline constexpr Change kChanged = 1, kNeverSaved = 2, kChangedForAll = 0xFF ^ kNeverSaved;

// Columns by slot. Each is null where the table does not need it.
struct SlotMetadata {
  int64_t* last_use;
  Change* changes;
  int64_t* counts = nullptr;

  SPARSEFLUID_HOST_DEVICE void MarkChanged(int64_t slot) const {
    if (changes != nullptr && (changes[slot] & kChangedForAll) != kChangedForAll)
      changes[slot] |= kChangedForAll;
  }

  SPARSEFLUID_HOST_DEVICE void AddToCount(int64_t slot, int64_t uses) const {
    if (counts == nullptr) return;
#ifdef __CUDA_ARCH__
    atomicAdd(reinterpret_cast<unsigned long long*>(counts + slot), uses);
#else
    counts[slot] += uses;
#endif
  }
};

// It may be run for more positions than there are new slots.
struct InitMetadata {
  const SlotRange* added;
  SlotMetadata metadata;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t slot = added->begin + i;
    if (slot >= added->end) return;
    if (metadata.last_use != nullptr) metadata.last_use[slot] = 0;
    if (metadata.changes != nullptr) metadata.changes[slot] = kChangedForAll | kNeverSaved;
    if (metadata.counts != nullptr) metadata.counts[slot] = 0;
  }
};

// Position i is a use at the time `first + i`, or at `last` if that is earlier.
struct RecordUses {
  static constexpr bool kOnOneHostThread = true;  // Cores would fight over a hot key's metadata.

  const int64_t* slots;
  SlotMetadata metadata;
  int64_t first, last;
  const int64_t* positions = nullptr;    // If set, entry i stands for that position.
  const int64_t* occurrences = nullptr;  // If set, it stands for that many uses.
  int64_t* earlier_uses = nullptr;       // Gets the time that each use found. Needs `last_use`.

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t slot = slots[i];
    if (slot == kNoSlot) return;
    metadata.MarkChanged(slot);
    if (metadata.last_use == nullptr) return;
    const int64_t at = positions != nullptr ? positions[i] : i;
    const int64_t time = at < last - first ? first + at : last;
#ifdef __CUDA_ARCH__
    earlier_uses[i] = atomicMax(reinterpret_cast<long long*>(metadata.last_use + slot), time);
#else
    const int64_t earlier = earlier_uses[i] = metadata.last_use[slot];
    metadata.last_use[slot] = earlier < time ? time : earlier;
#endif
    metadata.AddToCount(slot, occurrences != nullptr ? occurrences[i] : 1);
  }
};

// Undoes a RecordUses. Times only rise, so the earliest that a slot's uses found is its old one.
struct ForgetUses {
  static constexpr bool kOnOneHostThread = true;

  const int64_t* slots;
  SlotMetadata metadata;
  const int64_t* occurrences;
  const int64_t* earlier_uses;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t slot = slots[i];
    if (slot == kNoSlot) return;
    metadata.MarkChanged(slot);
#ifdef __CUDA_ARCH__
    atomicMin(reinterpret_cast<long long*>(metadata.last_use + slot), earlier_uses[i]);
#else
    if (earlier_uses[i] < metadata.last_use[slot]) metadata.last_use[slot] = earlier_uses[i];
#endif
    metadata.AddToCount(slot, occurrences != nullptr ? -occurrences[i] : -1);
  }
};

// The top bits of each key's partition hash.
struct HashPrefixes {
  const int64_t* keys;
  int bits;
  int64_t* out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    out[i] = static_cast<int64_t>(PartitionHash(keys[i]) >> (64 - bits));
  }
};

// Sets flags[slot - first] for each slot from `first` on.
struct FlagSlots {
  const int64_t* slots;
  int64_t first;
  int64_t* flags;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    if (slots[i] >= first) flags[slots[i] - first] = 1;
  }
};

// Counts the occurrences of keys that have no row yet, the latest seen first. An entry is a key's
// fingerprint above its count, or zero.
struct alignas(64) AdmissionBucket {
  static constexpr int kEntries = 8;
  static constexpr int kCountBits = 16;
  static constexpr int64_t kMaxCount = (1 << kCountBits) - 1;

  uint64_t entries[kEntries];

  // Returns the count, which stops at `most`. A new key pushes out the one seen longest ago.
  SPARSEFLUID_HOST_DEVICE int64_t See(int64_t key, int64_t times, int64_t most) {
    const int64_t before = Take(key);
    const int64_t count = before + times < most ? before + times : most;
    for (int at = kEntries - 1; at > 0; --at) entries[at] = entries[at - 1];
    entries[0] = PartitionHash(key) << kCountBits | count;
    return count;
  }

  // Forgets the key, and returns the count that it had.
  SPARSEFLUID_HOST_DEVICE int64_t Take(int64_t key) {
    for (int at = 0; at < kEntries && entries[at] != 0; ++at) {
      const uint64_t count = entries[at] ^ PartitionHash(key) << kCountBits;
      if (count > kMaxCount) continue;
      for (; at < kEntries - 1; ++at) entries[at] = entries[at + 1];
      entries[kEntries - 1] = 0;
      return static_cast<int64_t>(count);
    }
    return 0;
  }
};

// The admission filter's columns, by slot.
struct AdmissionBuckets {
  AdmissionBucket* buckets;
  Change* changes;
};

// Buckets as they were before some keys were counted. Entries whose slot is kNoSlot are unused.
struct EarlierBuckets {
  int64_t* slots;
  AdmissionBucket* buckets;
};

// It may be run for more positions than there are new slots.
struct InitBuckets {
  const SlotRange* added;
  AdmissionBuckets filter;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t slot = added->begin + i;
    if (slot >= added->end) return;
    filter.buckets[slot] = {};
    filter.changes[slot] = 0;
  }
};

// The batch is in order of bucket, and cut into runs of one key. The first run of each bucket takes
// all of that bucket's runs in turn, so the result is that of counting the whole batch in order.
struct CountOccurrences {
  Span<const int64_t> order;    // Positions in the batch.
  Span<const int64_t> starts;   // Of the runs, in `order`.
  const int64_t* bucket_slots;  // This and the next two are by position.
  const int64_t* keys;
  const int64_t* occurrences;  // What each position counts for. Null for 1.
  AdmissionBuckets filter;
  EarlierBuckets earlier;  // By run.
  int64_t min_count;
  int64_t* admitted;  // By position, and zero at first. It gets a 1 where a count is reached.

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t first) const {
    const int64_t slot = BucketOf(first);
    const bool is_first = first == 0 || BucketOf(first - 1) != slot;
    earlier.slots[first] = is_first ? slot : kNoSlot;
    if (!is_first) return;
    AdmissionBucket& bucket = filter.buckets[slot];
    earlier.buckets[first] = bucket;
    int64_t end = first;
    for (; end < starts.size && BucketOf(end) == slot; ++end) {
      // The rest of a hot key's run would change nothing.
      for (int64_t i = starts[end]; i < EndOf(end); ++i) {
        const int64_t times = occurrences != nullptr ? occurrences[order[i]] : 1;
        if (bucket.See(keys[order[i]], times, min_count) < min_count) continue;
        admitted[order[i]] = 1;
        break;
      }
    }
    for (int64_t run = first; run < end; ++run) {
      int64_t i = starts[run];
      while (i < EndOf(run) && admitted[order[i]] == 0) ++i;
      if (i < EndOf(run)) bucket.Take(keys[order[i]]);
    }
    filter.changes[slot] = kChanged;
  }

  SPARSEFLUID_HOST_DEVICE int64_t BucketOf(int64_t run) const {
    return bucket_slots[order[starts[run]]];
  }
  SPARSEFLUID_HOST_DEVICE int64_t EndOf(int64_t run) const {
    return run + 1 < starts.size ? starts[run + 1] : order.size;
  }
};

// Undoes a CountOccurrences.
struct RestoreBuckets {
  EarlierBuckets earlier;
  AdmissionBuckets filter;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t slot = earlier.slots[i];
    if (slot == kNoSlot) return;
    filter.buckets[slot] = earlier.buckets[i];
    filter.changes[slot] = kChanged;
  }
};

struct RoundToHalves {
  const float* values;
  Half format;
  uint16_t* out;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    out[i] = ToNearestHalf(values[i], format);
  }
};

// Makes `inverse` undo the permutation.
struct Invert {
  const int64_t* permutation;
  int64_t* inverse;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const { inverse[permutation[i]] = i; }
};

// Replaces each number but kNoSlot by that entry of `new_numbers`.
struct Renumber {
  int64_t* numbers;
  const int64_t* new_numbers;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const {
    if (numbers[i] != kNoSlot) numbers[i] = new_numbers[numbers[i]];
  }
};

// `order` lists positions so that equal ids are together, and such a run begins at each of
// `starts`. Gives each run its length, and its last position.
struct CountRuns {
  Span<const int64_t> order;
  Span<const int64_t> starts;
  int64_t* lengths;
  int64_t* last_positions;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t run) const {
    const int64_t end = run + 1 < starts.size ? starts[run + 1] : order.size;
    lengths[run] = end - starts[run];
    last_positions[run] = order[end - 1];
  }
};

struct AddToEach {
  int64_t* values;
  int64_t addend;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const { values[i] += addend; }
};

struct HalveEach {
  int64_t* values;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const { values[i] /= 2; }
};

struct ClearMarks {
  Change* marks;
  Change bits;

  SPARSEFLUID_HOST_DEVICE void operator()(int64_t i) const { marks[i] &= ~bits; }
};

using TableTask = std::variant<InitMetadata, RecordUses, ForgetUses, HashPrefixes, FlagSlots,
                               InitBuckets, CountOccurrences, RestoreBuckets, RoundToHalves, Invert,
                               Renumber, CountRuns, AddToEach, HalveEach, ClearMarks>;

// The tests by which TableKernels::Select chooses positions.

// Whether values[i], or with slots values[slots[i]], is in [low, high].
template <class T>
struct IsBetween {
  const T* values;
  T low, high;
  const int64_t* slots = nullptr;

  SPARSEFLUID_HOST_DEVICE bool operator()(int64_t i) const {
    const int64_t at = slots != nullptr ? slots[i] : i;
    return at != kNoSlot && (low <= values[at]) & (values[at] <= high);
  }
};

// Whether that bit of marks[i], or with slots of marks[slots[i]], is as wanted.
struct HasMark {
  const Change* marks;
  Change bit;
  bool is_wanted = true;
  const int64_t* slots = nullptr;

  SPARSEFLUID_HOST_DEVICE bool operator()(int64_t i) const {
    return ((marks[slots != nullptr ? slots[i] : i] & bit) != 0) == is_wanted;
  }
};

// Whether a slot was last used before `time`, and has at most that count. With just that count, it
// must have been last used by `tied_time`.
struct IsRare {
  const int64_t* counts;
  const int64_t* last_use;
  int64_t time, count, tied_time;

  SPARSEFLUID_HOST_DEVICE bool operator()(int64_t i) const {
    const bool is_low = (counts[i] < count) | ((counts[i] == count) & (last_use[i] <= tied_time));
    return is_low & (last_use[i] < time);
  }
};

struct IsAbsent {
  const int64_t* keys;
  Padding padding;
  const int64_t* slots;

  SPARSEFLUID_HOST_DEVICE bool operator()(int64_t i) const {
    return slots[i] == kNoSlot && !padding.Is(keys[i]);
  }
};

struct DiffersFromPrevious {
  const int64_t* values;

  SPARSEFLUID_HOST_DEVICE bool operator()(int64_t i) const {
    return i == 0 || values[i] != values[i - 1];
  }
};

struct HasCounts {
  const AdmissionBucket* buckets;

  SPARSEFLUID_HOST_DEVICE bool operator()(int64_t i) const { return buckets[i].entries[0] != 0; }
};

using TableTest =
    std::variant<IsBetween<int64_t>, HasMark, IsRare, IsAbsent, DiffersFromPrevious, HasCounts>;

}  // namespace sparsefluid::kernels
