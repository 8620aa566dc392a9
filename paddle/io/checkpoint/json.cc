#include "paddle/io/checkpoint/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "paddle/base/error.h"

namespace sparsefluid::checkpoint {
namespace {

constexpr int kMaxDepth = 1000;  // Python's reader goes about as deep.

void RequireType(bool is_right, std::string_view name) {
  Require(is_right, "it is damaged: \"", name, "\" is missing or of the wrong type");
}

std::string_view Trimmed(std::string_view text) {
  constexpr const char* kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// The texts of a list's items, or of an object's names and values in turn.
std::vector<std::string_view> Split(std::string_view text, std::string_view brackets,
                                    std::string_view name) {
  text = Trimmed(text);
  std::vector<std::string_view> parts;
  size_t begin = 1;
  size_t end = 0;
  for (int depth = 0; end < text.size(); ++end) {
    const char letter = text[end];
    if (letter == '"') {
      for (++end; end < text.size() && text[end] != '"'; ++end) end += text[end] == '\\' ? 1 : 0;
    } else if (letter == '{' || letter == '[') {
      Require(++depth <= kMaxDepth, "it is damaged: its lists or objects nest too deeply");
    } else if (letter == '}' || letter == ']') {
      if (--depth <= 0) break;
    } else if (depth == 1 && (letter == ',' || letter == ':')) {
      parts.push_back(Trimmed(text.substr(begin, end - begin)));
      begin = end + 1;
    }
  }
  RequireType(end + 1 == text.size() && text[0] == brackets[0] && text[end] == brackets[1], name);
  const std::string_view last = Trimmed(text.substr(begin, end - begin));
  if (!last.empty() || !parts.empty()) parts.push_back(last);
  return parts;
}

}  // namespace

template <class T>
T JsonObject::Decode(std::string_view text, std::string_view name) {
  T value{};
  if constexpr (std::is_arithmetic_v<T>) {
    const auto [end, problem] = std::from_chars(text.begin(), text.end(), value);
    RequireType(problem == std::errc() && end == text.end(), name);
  } else if constexpr (std::is_same_v<T, std::string>) {
    const auto parsed = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    RequireType(parsed.is_string(), name);
    parsed.get_to(value);
  } else if constexpr (std::is_same_v<T, JsonObject>) {
    value = Parse(text, name);
  } else {
    for (const std::string_view item : Split(text, "[]", name)) {
      value.push_back(Decode<typename T::value_type>(item, name));
    }
  }
  return value;
}

template <class T>
std::string JsonObject::Encode(const T& value) try {
  if constexpr (std::is_same_v<T, JsonObject>) {
    return value.Dump();
  } else if constexpr (std::is_same_v<T, std::vector<JsonObject>>) {
    std::vector<std::string> lines;
    for (const JsonObject& item : value) lines.push_back(item.Dump());
    return Str("[", Join(lines, ",\n  "), "]");
  } else {
    if constexpr (std::is_same_v<T, double>) {
      if (std::isnan(value)) return "NaN";
      if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
    }
    return nlohmann::json(value).dump();
  }
} catch (const nlohmann::json::type_error&) {
  Fail("a name is not UTF-8");
}

JsonObject JsonObject::Parse(std::string_view text, std::string_view name) {
  const std::vector<std::string_view> parts = Split(text, "{}", name);
  RequireType(parts.size() % 2 == 0, name);
  JsonObject object;
  for (size_t i = 0; i < parts.size(); i += 2) {
    object.AddText(Decode<std::string>(parts[i], name), std::string(parts[i + 1]));
  }
  return object;
}

bool JsonObject::Has(std::string_view name) const {
  return std::any_of(members_.begin(), members_.end(),
                     [&](const auto& member) { return member.first == name; });
}

const std::string& JsonObject::Text(std::string_view name) const {
  const auto found = std::find_if(members_.begin(), members_.end(),
                                  [&](const auto& member) { return member.first == name; });
  RequireType(found != members_.end(), name);
  return found->second;
}

JsonObject& JsonObject::AddText(std::string name, std::string text) {
  members_.emplace_back(std::move(name), std::move(text));
  return *this;
}

std::string JsonObject::Dump(const char* separator) const {
  std::vector<std::string> parts;
  parts.reserve(members_.size());
  for (const auto& [name, text] : members_) parts.push_back(Str(Encode(name), ": ", text));
  return Str("{", Join(parts, separator), "}");
}

#define SPARSEFLUID_JSON_TYPE(T)                                     \
  template T JsonObject::Decode(std::string_view, std::string_view); \
  template std::string JsonObject::Encode(const T&);

SPARSEFLUID_JSON_TYPE(int64_t)
SPARSEFLUID_JSON_TYPE(double)
SPARSEFLUID_JSON_TYPE(std::string)
SPARSEFLUID_JSON_TYPE(JsonObject)
SPARSEFLUID_JSON_TYPE(std::vector<int64_t>)
SPARSEFLUID_JSON_TYPE(std::vector<double>)
SPARSEFLUID_JSON_TYPE(std::vector<JsonObject>)
SPARSEFLUID_JSON_TYPE(std::vector<std::vector<int64_t>>)

}  // namespace sparsefluid::checkpoint
