// Builds messages from mixed values, since GCC 12 has no <format>.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace sparsefluid {

// The shortest decimal that reads back as `value`.
std::string ToString(double value);

template <class T>
std::string ToString(const std::vector<T>& values);

// Joins strings, integers and anything that has a ToString overload.
template <class... Parts>
std::string Str(const Parts&... parts) {
  std::string text;
  const auto append = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_convertible_v<const Part&, std::string_view>) {
      text += std::string_view(part);
    } else if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(part);
    } else {
      text += ToString(part);
    }
  };
  (append(parts), ...);
  return text;
}

template <class Range>
std::string Join(const Range& values, const char* between = ", ") {
  std::string text;
  const char* separator = "";
  for (const auto& value : values) {
    text += Str(separator, value);
    separator = between;
  }
  return text;
}

template <class T>
std::string ToString(const std::vector<T>& values) {
  return Str("[", Join(values), "]");
}

// The digits of a number, after as many zeros as make `width` characters.
std::string ZeroPadded(int64_t number, size_t width);

// Ends a message about a misspelt name with the closest known one; empty if none is known.
std::string DidYouMean(std::string_view typed, const std::vector<std::string>& known);

}  // namespace sparsefluid
