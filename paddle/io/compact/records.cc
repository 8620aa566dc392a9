#include "paddle/io/compact/records.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "paddle/base/error.h"
#include "paddle/base/halves.h"

namespace sparsefluid::compact {
namespace {

constexpr std::string_view kTypeNames[] = {"float32", "float16", "int8"};
constexpr int64_t kWidest = 1 << 24;
constexpr float kLargestHalf = 65504, kLevels = 127;
constexpr uint64_t kLowHalf = UINT32_MAX;

int64_t HomeOf(uint64_t hash, int64_t entries) {
  return static_cast<int64_t>(__uint128_t{hash} * entries >> 64);
}

bool MayBeOf(uint64_t entry, uint64_t hash) { return entry >> 32 == (hash & kLowHalf); }

int64_t NumberIn(uint64_t entry) { return static_cast<int64_t>(entry & kLowHalf) - 1; }

// Rounding the quotient up must not make the largest number infinite when it is decoded.
float ScaleOfLevels(float largest) {
  const float scale = largest / kLevels;
  return std::isfinite(scale * kLevels) ? scale : std::nextafter(scale, 0.0F);
}

uint64_t EntryAt(const Records& records, int64_t at) {
  records.file->Load(reinterpret_cast<const std::byte*>(&records.index[at]), 1);
  return records.index[at];
}

[[gnu::always_inline]] inline const std::byte* RecordOf(const Records& records, uint64_t entry) {
  const int64_t number = NumberIn(entry);
  Require(0 <= number && number < records.count, records.file->title(), " has a damaged index");
  return records.At(number);
}

}  // namespace

std::string NameOf(RowType type) { return std::string(kTypeNames[static_cast<int>(type)]); }

RowType RowTypeNamed(std::string_view name) {
  const auto* const found = std::ranges::find(kTypeNames, name);
  Require(found != std::end(kTypeNames), "rows can be float32, float16 or int8, not \"", name,
          "\"");
  return static_cast<RowType>(found - kTypeNames);
}

int64_t RecordFormat::bytes() const {
  Require(0 < width && width <= kWidest, "a compact table cannot have a width of ", width);
  const int64_t row =
      type == RowType::kInt8 ? 4 + width : width * (type == RowType::kFloat16 ? 2 : 4);
  return kKeyBytes + RoundUp(row, 4);
}

void RecordFormat::Encode(int64_t key, const float* row, std::byte* record) const {
  const float limit = type == RowType::kFloat16 ? kLargestHalf : std::numeric_limits<float>::max();
  float largest = 0;
  for (const float number : Span<const float>{row, width}) {
    if (!(std::abs(number) <= limit)) {
      Fail("the row of key ", key, " has ", number, ", which cannot be served as ", NameOf(type));
    }
    largest = std::max(largest, std::abs(number));
  }
  std::memset(record, 0, bytes());
  std::memcpy(record, &key, kKeyBytes);
  std::byte* const out = record + kKeyBytes;
  if (type == RowType::kFloat32) {
    std::memcpy(out, row, width * sizeof(float));
  } else if (type == RowType::kFloat16) {
    std::transform(row, row + width, reinterpret_cast<Float16*>(out), Encoded<Float16>);
  } else if (const float scale = ScaleOfLevels(largest); scale > 0) {
    std::memcpy(out, &scale, sizeof scale);
    std::transform(row, row + width, reinterpret_cast<int8_t*>(out + sizeof scale), [=](float x) {
      return static_cast<int8_t>(std::clamp(x / scale + std::copysign(0.5F, x), -kLevels, kLevels));
    });
  }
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

// The searches advance together, a step in each round, with no branch on what an entry holds. So
// their waits for memory overlap.
void Records::Find(Span<const int64_t> keys, const std::byte** records) const {
  constexpr int64_t kAtOnce = 512, kLineBytes = 64, kLongestPrefetch = 512;
  struct Search {
    uint64_t hash;
    int64_t at, key_number;
  } open[kAtOnce];
  uint64_t entries[kAtOnce];
  const Records own = *this;  // A private copy cannot alias what the loops write.
  for (int64_t first = 0; first < keys.size; first += kAtOnce) {
    const int64_t size = std::min(kAtOnce, keys.size - first);
    for (int64_t i = 0; i < size; ++i) {
      const uint64_t hash = PartitionHash(keys[first + i]);
      open[i] = {hash, HomeOf(hash, own.index.size), i};
      __builtin_prefetch(&own.index[open[i].at]);
    }
    for (int64_t left = size, round = 0; left > 0; ++round) {
      Require(round < own.index.size, file->title(), " has a damaged index");
      for (const auto [hash, at, i] : Span<const Search>{open, std::exchange(left, 0)}) {
        const uint64_t entry = entries[i] = EntryAt(own, at);
        open[left] = {hash, at + 1 < own.index.size ? at + 1 : 0, i};
        left += static_cast<int>(entry != 0) & static_cast<int>(!MayBeOf(entry, hash));
      }
    }
    const int64_t bytes = std::min(bytes_each, kLongestPrefetch);
    for (const uint64_t entry : Span<const uint64_t>{entries, size}) {
      const std::byte* const record = own.data + NumberIn(entry) * own.bytes_each;
      for (int64_t at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(record + at);
      __builtin_prefetch(record + bytes - 1);
    }
    for (int64_t i = first; i < first + size; ++i) {
      records[i] = entries[i - first] == 0 ? nullptr : RecordOf(own, entries[i - first]);
      if (records[i] != nullptr && KeyAt(records[i]) != keys[i]) records[i] = Find(keys[i]);
    }
  }
}

}  // namespace sparsefluid::compact
