#include "paddle/base/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <numeric>
#include <utility>

namespace sparsefluid {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> cost(b.size() + 1);
  std::iota(cost.begin(), cost.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = cost[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(b[j - 1]));
      const size_t best = std::min({cost[j] + 1, cost[j - 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = std::exchange(cost[j], best);
    }
  }
  return cost.back();
}

}  // namespace

std::string ToString(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

std::string TextPart::Concatenate(std::initializer_list<TextPart> parts) {
  std::string text;
  for (const TextPart& part : parts) {
    text += part.format_ != nullptr ? part.format_(part.value_) : part.text_;
  }
  return text;
}

std::string ZeroPadded(int64_t number, size_t width) {
  const std::string digits = std::to_string(number);
  return std::string(width - std::min(width, digits.size()), '0') + digits;
}

std::string DidYouMean(std::string_view typed, const std::vector<std::string>& known) {
  const auto nearest = std::min_element(known.begin(), known.end(), [&](auto& a, auto& b) {
    return EditDistance(typed, a) < EditDistance(typed, b);
  });
  return nearest == known.end() ? "" : Str("; did you mean \"", *nearest, "\"?");
}

}  // namespace sparsefluid
