#include "paddle/base/hash_keys.h"

#include <algorithm>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace sparsefluid {
namespace {

[[gnu::noinline]] int64_t HashOfLongText(std::string_view text, uint64_t seed) {
  return static_cast<int64_t>(XXH3_64bits_withSeed(text.data(), text.size(), seed));
}

}  // namespace

KeyHasher::KeyHasher(std::string_view name_space)
    : seed_(XXH3_64bits(name_space.data(), name_space.size())) {}

// Most ids are short, and the code for those alone needs no stack frame.
[[gnu::flatten]] int64_t KeyHasher::operator()(std::string_view text) const {
  constexpr size_t kLongestShort = 16;
  if (text.size() > kLongestShort) return HashOfLongText(text, seed_);
  return static_cast<int64_t>(XXH3_64bits_withSeed(text.data(), text.size(), seed_));
}

std::vector<int64_t> HashKeys(std::string_view name_space,
                              const std::vector<std::string_view>& values) {
  std::vector<int64_t> keys(values.size());
  std::transform(values.begin(), values.end(), keys.begin(), KeyHasher(name_space));
  return keys;
}

}  // namespace sparsefluid
