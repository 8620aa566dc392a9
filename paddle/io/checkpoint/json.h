// Reads and writes the JSON of checkpoints. Its errors say that "it is damaged", and leave it to
// the caller to name the file.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace sparsefluid::checkpoint {

using Json = nlohmann::json;

// `name` is for the error if `text` is no object. Python's bare NaN and Infinity become strings.
Json ParseObject(std::string_view text, std::string_view name);
// Returns one line. Throws if a string in it is not UTF-8.
std::string DumpJson(const Json& value);
// A number that is not finite becomes a string, which Field<double> reads.
Json RealAsJson(double number);

void RequireType(bool is_right, std::string_view name);
// Throws unless `object` has that member, and unless it is of the `type`, if one is given.
const Json& Member(const Json& object, const std::string& name,
                   std::optional<Json::value_t> type = {});

// T is int64_t, double, std::string, or a vector of those. Unlike Json::get, it rounds nothing.
template <class T>
T Decode(const Json& value, std::string_view name) {
  if constexpr (std::is_same_v<T, int64_t>) {
    RequireType(
        value.is_number_unsigned() ? value.get<uint64_t>() <= INT64_MAX : value.is_number_integer(),
        name);
    return value.get<int64_t>();
  } else if constexpr (std::is_same_v<T, double>) {
    if (value.is_number()) return value.get<double>();
    RequireType(value == "NaN" || value == "Infinity" || value == "-Infinity", name);
    return std::stod(value.get<std::string>());
  } else if constexpr (std::is_same_v<T, std::string>) {
    RequireType(value.is_string(), name);
    return value.get<std::string>();
  } else {
    RequireType(value.is_array(), name);
    T items;
    for (const Json& item : value) items.push_back(Decode<typename T::value_type>(item, name));
    return items;
  }
}

template <class T>
T Field(const Json& object, const std::string& name) {
  return Decode<T>(Member(object, name), name);
}

}  // namespace sparsefluid::checkpoint
