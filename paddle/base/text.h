// Builds messages from mixed values, since GCC 12 has no <format>.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace sparsefluid {

// The shortest decimal that reads back as `value`.
std::string ToString(double value);

template <class T>
std::string ToString(const std::vector<T>& values);

// Refers to a string, an integer or anything that has a ToString overload. It hides the type, so
// that the code to build a message is compiled once, and not for each list of arguments.
class TextPart {
 public:
  template <class T>
  explicit TextPart(const T& value) {
    if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      text_ = value;
    } else {
      value_ = &value;
      format_ = Format<T>;
    }
  }

  static std::string Concatenate(std::initializer_list<TextPart> parts);

 private:
  template <class T>
  static std::string Format(const void* value) {
    if constexpr (std::is_integral_v<T>) {
      return std::to_string(*static_cast<const T*>(value));
    } else {
      return std::string(ToString(*static_cast<const T*>(value)));
    }
  }

  std::string_view text_;
  const void* value_ = nullptr;
  std::string (*format_)(const void*) = nullptr;
};

template <class... Parts>
std::string Str(const Parts&... parts) {
  return TextPart::Concatenate({TextPart(parts)...});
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
