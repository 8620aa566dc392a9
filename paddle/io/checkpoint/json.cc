#include "paddle/io/checkpoint/json.h"

#include <algorithm>
#include <cmath>

#include "paddle/base/error.h"

namespace sparsefluid::checkpoint {
namespace {

constexpr int kMaxDepth = 1000;  // Python's reader goes about as deep.

// The library parses any depth, but copies and dumps by recursion.
bool NestsWithin(const Json& value, int levels) {
  const auto fits = [&](const Json& item) { return NestsWithin(item, levels - 1); };
  return !value.is_structured() || (levels > 0 && std::all_of(value.begin(), value.end(), fits));
}

// A stored table's initializer or initial state may be one of these words, as Python writes them.
std::string WithConstantsQuoted(std::string_view text) {
  std::string quoted;
  for (bool is_in_string = false; !text.empty();) {
    size_t size = is_in_string && text[0] == '\\' ? 2 : 1;
    std::string_view quote;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!is_in_string && text.starts_with(word))
        std::tie(size, quote) = std::pair(word.size(), "\"");
    }
    is_in_string ^= text[0] == '"';
    quoted.append(quote).append(text.substr(0, size)).append(quote);
    text.remove_prefix(std::min(size, text.size()));
  }
  return quoted;
}

}  // namespace

Json ParseObject(std::string_view text, std::string_view name) {
  Json object = Json::parse(WithConstantsQuoted(text), nullptr, /*allow_exceptions=*/false);
  RequireType(object.is_object(), name);
  Require(NestsWithin(object, kMaxDepth), "it is damaged: its lists or objects nest too deeply");
  return object;
}

std::string DumpJson(const Json& value) try {
  return value.dump();
} catch (const Json::type_error&) {
  Fail("a name is not UTF-8");
}

Json RealAsJson(double number) {
  if (std::isfinite(number)) return number;
  if (std::isnan(number)) return "NaN";
  return number > 0 ? "Infinity" : "-Infinity";
}

void RequireType(bool is_right, std::string_view name) {
  Require(is_right, "it is damaged: \"", name, "\" is missing or of the wrong type");
}

const Json& Member(const Json& object, const std::string& name, std::optional<Json::value_t> type) {
  const auto found = object.find(name);
  RequireType(found != object.end() && (!type || found->type() == *type), name);
  return *found;
}

}  // namespace sparsefluid::checkpoint
