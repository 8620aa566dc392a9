// recommender.bin, which docs/formats.md defines: a recommender's program, its items, and which of
// them each user has.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "paddle/framework/program/program.h"

namespace sparsefluid::serving {

inline constexpr char kCatalogFile[] = "recommender.bin";

// Users and items are in the order of their keys. An item's number is its position in that order.
struct Catalog {
  // Throws if the bytes are no catalog, or are that of a later release.
  static Catalog Parse(std::string_view bytes);

  // Returns the numbers of the user's items. An unknown user has none.
  std::span<const int32_t> ItemsOf(int64_t user_key) const;
  // Returns -1 for an unknown item.
  int64_t NumberOf(int64_t item_key) const;
  std::string_view IdOf(int64_t item_number) const;

  int64_t user_column = 0, item_column = 0;  // Positions in the recipe.
  Program program;
  std::vector<int64_t> user_keys, user_offsets;
  std::vector<int32_t> user_items;
  std::vector<int64_t> item_keys, item_counts, id_offsets;
  std::string id_text;
};

}  // namespace sparsefluid::serving
