#include "paddle/io/compact/records.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "paddle/base/error.h"
#include "paddle/base/halves.h"

namespace sparsefluid::compact {
namespace {

constexpr int64_t kWidest = 1 << 24;
constexpr uint64_t kLowHalf = UINT32_MAX;
constexpr int64_t kEntriesAtOnce = 4;

int64_t HomeOf(uint64_t hash, int64_t entries) {
  return static_cast<int64_t>(__uint128_t{hash} * entries >> 64);
}

bool MayBeOf(uint64_t entry, uint64_t hash) { return entry >> 32 == (hash & kLowHalf); }

int64_t NumberIn(uint64_t entry) { return static_cast<int64_t>(entry & kLowHalf) - 1; }

uint64_t EntryAt(const Records& records, int64_t at) {
  records.file->Load(reinterpret_cast<const std::byte*>(&records.index[at]), 1);
  return records.index[at];
}

[[gnu::always_inline]] inline const std::byte* RecordOf(const Records& records, uint64_t entry) {
  const int64_t number = NumberIn(entry);
  Require(0 <= number && number < records.count, records.file->title(), " has a damaged index");
  return records.At(number);
}

// Returns a record that is most likely the key's, or null if the key is absent. It looks at several
// entries with no branch on each, which is enough for nearly every key.
[[gnu::always_inline]] inline const std::byte* CandidateFor(const Records& records, int64_t key,
                                                            uint64_t hash) {
  const Span<const uint64_t> index = records.index;
  for (int64_t at = HomeOf(hash, index.size); at + kEntriesAtOnce <= index.size;
       at += kEntriesAtOnce) {
    records.file->Load(reinterpret_cast<const std::byte*>(&index[at]),
                       kEntriesAtOnce * sizeof(uint64_t));
    // Of two entries that both seem to be the key's, either will do.
    uint64_t match = 0;
#pragma GCC unroll 4
    for (int64_t i = 0; i < kEntriesAtOnce; ++i)
      match = std::max(match, index[at + i] & -static_cast<uint64_t>(MayBeOf(index[at + i], hash)));
    if (match != 0) return RecordOf(records, match);
    if (std::ranges::count(index.Slice(at, at + kEntriesAtOnce), 0U) > 0) return nullptr;
  }
  return records.Find(key);  // The search goes round the end.
}

}  // namespace

RowFormat FormatOfRecords(std::string_view type, int64_t width) {
  const Half half = type == "float16" ? Half::kFloat16 : Half::kNone;
  const RowFormat format{DType::kFloat32, width, half, /*is_int8=*/type == "int8"};
  Require(format.name() == type, "rows can be float32, float16 or int8, not \"", type, "\"");
  Require(0 < width && width <= kWidest, "a compact table cannot have a width of ", width);
  return format;
}

void EncodeRecord(RowFormat format, int64_t key, const float* row, std::byte* record) {
  const float limit =
      format.half == Half::kNone ? std::numeric_limits<float>::max() : LargestHalf(format.half);
  for (const float number : Span<const float>{row, format.width}) {
    if (std::abs(number) <= limit) continue;
    Fail("the row of key ", key, " has ", number, ", which cannot be served as ", format.name());
  }
  std::memcpy(record, &key, kKeyBytes);
  format.EncodeRow(row, record + kKeyBytes);
}

std::vector<uint64_t> IndexOf(const std::vector<int64_t>& keys) {
  constexpr int64_t kAhead = 16;
  const int64_t count = std::ssize(keys), entries = count * 2 + 1;
  Require(keys.size() <= kLowHalf, "a compact table cannot have ", count, " keys");
  std::vector<uint64_t> index(entries);
  for (int64_t i = 0; i < count; ++i) {
    __builtin_prefetch(
        &index[HomeOf(PartitionHash(keys[std::min(i + kAhead, count - 1)]), entries)]);
    const uint64_t hash = PartitionHash(keys[i]);
    int64_t at = HomeOf(hash, entries);
    for (; index[at] != 0; at = at + 1 < entries ? at + 1 : 0) {
      Require(!MayBeOf(index[at], hash) || keys[NumberIn(index[at])] != keys[i], "the key ",
              keys[i], " occurs twice");
    }
    index[at] = hash << 32 | (i + 1);
  }
  return index;
}

const std::byte* Records::Find(int64_t key) const {
  const uint64_t hash = PartitionHash(key);
  int64_t at = HomeOf(hash, index.size);
  for (int64_t left = index.size; left > 0; --left, at = at + 1 < index.size ? at + 1 : 0) {
    const uint64_t entry = EntryAt(*this, at);
    if (entry == 0) break;
    if (MayBeOf(entry, hash) && KeyAt(RecordOf(*this, entry)) == key) return RecordOf(*this, entry);
  }
  return nullptr;
}

// Each key passes three stages, some keys apart: its entries are fetched, then its record, and then
// its key is compared. So the waits for memory overlap each other and the work.
void Records::Find(Span<const int64_t> keys, const std::byte** records) const {
  constexpr int64_t kLag = 24, kRing = 32, kLineBytes = 64, kLongestPrefetch = 512;
  const Records own = *this;  // A private copy cannot alias what the loop writes.
  const int64_t bytes = std::min(bytes_each, kLongestPrefetch);
  uint64_t hashes[kRing];
  for (int64_t i = 0; i < keys.size + 2 * kLag; ++i) {
    if (i < keys.size) {
      const uint64_t hash = hashes[i % kRing] = PartitionHash(keys[i]);
      const uint64_t* const home = own.index.data + HomeOf(hash, own.index.size);
      __builtin_prefetch(home);
      __builtin_prefetch(home + kEntriesAtOnce - 1);
    }
    if (const int64_t at = i - kLag; 0 <= at && at < keys.size) {
      const std::byte* const record = records[at] = CandidateFor(own, keys[at], hashes[at % kRing]);
      if (record != nullptr) {
        for (int64_t line = 0; line < bytes; line += kLineBytes) __builtin_prefetch(record + line);
        __builtin_prefetch(record + bytes - 1);
      }
    }
    if (const int64_t at = i - 2 * kLag; at >= 0) {
      if (records[at] != nullptr && KeyAt(records[at]) != keys[at]) records[at] = Find(keys[at]);
    }
  }
}

}  // namespace sparsefluid::compact
