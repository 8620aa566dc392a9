#include "paddle/io/compact/records.h"

#include <algorithm>
#include <cmath>
#include <limits>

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

// The first record that `accepts` among those that the index has for the hash, or null.
template <class Accepts>
[[gnu::always_inline]] inline const std::byte* Search(const Records& records, uint64_t hash,
                                                      Accepts accepts) {
  const Span<const uint64_t> index = records.index;
  int64_t at = HomeOf(hash, index.size);
  for (int64_t left = index.size; left > 0; --left, at = at + 1 < index.size ? at + 1 : 0) {
    records.file->Load(reinterpret_cast<const std::byte*>(&index[at]), sizeof(uint64_t));
    if (index[at] == 0) break;
    if (!MayBeOf(index[at], hash)) continue;
    const int64_t number = NumberIn(index[at]);
    Require(0 <= number && number < records.count, records.file->title(), " has a damaged index");
    if (accepts(number)) return records.data + number * records.bytes_each;
  }
  return nullptr;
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
  return Search(*this, PartitionHash(key),
                [&](int64_t number) { return KeyAt(At(number)) == key; });
}

// In three passes, so that the waits for memory overlap.
void Records::Find(Span<const int64_t> keys, const std::byte** records) const {
  constexpr int64_t kAtOnce = 128, kLineBytes = 64, kLongestPrefetch = 512;
  uint64_t hashes[kAtOnce];
  for (int64_t first = 0; first < keys.size; first += kAtOnce) {
    const int64_t end = std::min(first + kAtOnce, keys.size);
    for (int64_t i = first; i < end; ++i) {
      hashes[i - first] = PartitionHash(keys[i]);
      __builtin_prefetch(&index[HomeOf(hashes[i - first], index.size)], 0, 2);
    }
    for (int64_t i = first; i < end; ++i) {
      records[i] = Search(*this, hashes[i - first], [&](int64_t number) {
        const int64_t bytes = std::min(bytes_each, kLongestPrefetch);
        const std::byte* const record = data + number * bytes_each;
        for (int64_t at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(record + at);
        __builtin_prefetch(record + bytes - 1);
        return true;
      });
    }
    for (int64_t i = first; i < end; ++i) {
      if (records[i] == nullptr) continue;
      file->Load(records[i], bytes_each);
      if (KeyAt(records[i]) != keys[i]) records[i] = Find(keys[i]);
    }
  }
}

}  // namespace sparsefluid::compact
