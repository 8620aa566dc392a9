#include "paddle/serving/catalog.h"

#include <algorithm>
#include <cstring>

#include "paddle/io/fluid/program_codec.h"

namespace sparsefluid::serving {
namespace {

constexpr int64_t kCatalogVersion = 1;

void RequireWhole(bool is_whole) { Require(is_whole, kCatalogFile, " is damaged"); }

// Removes the first section from `bytes`, and returns its content.
std::string_view TakeSection(std::string_view& bytes) {
  uint64_t size = 0;
  RequireWhole(bytes.size() >= sizeof size);
  std::memcpy(&size, bytes.data(), sizeof size);
  bytes.remove_prefix(sizeof size);
  RequireWhole(size <= bytes.size());
  const std::string_view content = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return content;
}

template <class T>
std::vector<T> TakeNumbers(std::string_view& bytes) {
  const std::string_view content = TakeSection(bytes);
  RequireWhole(content.size() % sizeof(T) == 0);
  std::vector<T> numbers(content.size() / sizeof(T));
  std::ranges::copy(content, reinterpret_cast<char*>(numbers.data()));
  return numbers;
}

bool AreOffsets(const std::vector<int64_t>& offsets, size_t lists, int64_t end) {
  return offsets.size() == lists + 1 && offsets.front() == 0 && offsets.back() == end &&
         std::ranges::is_sorted(offsets);
}

int64_t PositionOfKey(const std::vector<int64_t>& sorted_keys, int64_t key) {
  const auto found = std::ranges::lower_bound(sorted_keys, key);
  return found != sorted_keys.end() && *found == key ? found - sorted_keys.begin() : -1;
}

}  // namespace

Catalog Catalog::Parse(std::string_view bytes) {
  const std::vector<int64_t> head = TakeNumbers<int64_t>(bytes);
  Require(head.empty() || head[0] <= kCatalogVersion, kCatalogFile, " needs a newer sparsefluid");
  RequireWhole(head.size() == 3);
  Catalog catalog{.user_column = head[1],
                  .item_column = head[2],
                  .program = ParseProgram(TakeSection(bytes)),
                  .user_keys = TakeNumbers<int64_t>(bytes),
                  .user_offsets = TakeNumbers<int64_t>(bytes),
                  .user_items = TakeNumbers<int32_t>(bytes),
                  .item_keys = TakeNumbers<int64_t>(bytes),
                  .item_counts = TakeNumbers<int64_t>(bytes),
                  .id_offsets = TakeNumbers<int64_t>(bytes),
                  .id_text = std::string(TakeSection(bytes))};
  const size_t items = catalog.item_keys.size();
  RequireWhole(
      bytes.empty() && catalog.item_counts.size() == items &&
      std::ranges::is_sorted(catalog.user_keys) && std::ranges::is_sorted(catalog.item_keys) &&
      AreOffsets(catalog.user_offsets, catalog.user_keys.size(), std::ssize(catalog.user_items)) &&
      AreOffsets(catalog.id_offsets, items, std::ssize(catalog.id_text)));
  return catalog;
}

std::span<const int32_t> Catalog::ItemsOf(int64_t user_key) const {
  const int64_t user = PositionOfKey(user_keys, user_key);
  if (user < 0) return {};
  return {user_items.begin() + user_offsets[user], user_items.begin() + user_offsets[user + 1]};
}

int64_t Catalog::NumberOf(int64_t item_key) const { return PositionOfKey(item_keys, item_key); }

std::string_view Catalog::IdOf(int64_t item_number) const {
  return {id_text.data() + id_offsets.at(item_number),
          id_text.data() + id_offsets.at(item_number + 1)};
}

}  // namespace sparsefluid::serving
