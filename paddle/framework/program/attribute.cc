#include "paddle/framework/program/attribute.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "paddle/base/text.h"

namespace sparsefluid {
namespace {

template <class T>
constexpr bool kIsList =
    std::is_same_v<T, std::vector<int32_t>> || std::is_same_v<T, std::vector<int64_t>>;

template <class To>
bool Holds(int64_t value) {
  return value >= std::numeric_limits<To>::min() && value <= std::numeric_limits<To>::max();
}

double WithFloat32Digits(double value) {
  std::array<char, 32> digits{};
  const char* end = std::to_chars(digits.begin(), digits.end(), static_cast<float>(value)).ptr;
  std::from_chars(digits.data(), end, value);
  return value;
}

template <class To, class From>
std::optional<Attribute> Convert(const From& from) {
  if constexpr (std::is_same_v<To, double> && std::is_arithmetic_v<From>) {
    return WithFloat32Digits(static_cast<double>(from));
  } else if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) {
    if (Holds<To>(from)) return static_cast<To>(from);
  } else if constexpr (kIsList<To> && kIsList<From>) {
    if (std::all_of(from.begin(), from.end(), Holds<typename To::value_type>)) {
      return To(from.begin(), from.end());
    }
  } else if constexpr (std::is_same_v<To, std::vector<double>> && std::is_same_v<To, From>) {
    To rounded(from.size());
    std::transform(from.begin(), from.end(), rounded.begin(), WithFloat32Digits);
    return rounded;
  } else if constexpr (std::is_same_v<To, From>) {
    return from;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Attribute> Converted(const Attribute& value, const Attribute& like) {
  return std::visit([]<class To>(const auto& from, const To& /*to*/) { return Convert<To>(from); },
                    value, like);
}

std::string TypeNameOf(const Attribute& value) {
  constexpr std::array kNames = {"bool",   "int32",         "int64",         "float",
                                 "string", "list of int32", "list of int64", "list of floats"};
  static_assert(kNames.size() == std::variant_size_v<Attribute>);
  return kNames[value.index()];
}

std::string Show(const Attribute& value) {
  if (const bool* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* text = std::get_if<std::string>(&value)) {
    constexpr size_t kLongest = 256;  // The step of a recurrent op is a whole program.
    return text->size() > kLongest ? Str("<", text->size(), " characters>")
                                   : Str("\"", *text, "\"");
  }
  return std::visit([](const auto& held) { return Str(held); }, value);
}

}  // namespace sparsefluid
