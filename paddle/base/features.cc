#include "paddle/base/features.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "paddle/base/error.h"

namespace sparsefluid {
namespace {

constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

bool IsSpace(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
bool IsDigit(char c) { return c >= '0' && c <= '9'; }

std::string_view Trimmed(std::string_view text) {
  const auto is_plain = [](char c) { return c > ' ' && c <= '~'; };
  if (text.empty() || (is_plain(text.front()) && is_plain(text.back()))) return text;
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    while (!text.empty() && IsSpace(text.front())) text.remove_prefix(1);
    while (!text.empty() && IsSpace(text.back())) text.remove_suffix(1);
    if (text.starts_with(kNoBreakSpace)) text.remove_prefix(kNoBreakSpace.size());
    if (text.ends_with(kNoBreakSpace)) text.remove_suffix(kNoBreakSpace.size());
  }
  return text;
}

// pandas has no type for dates, and makes them times.
std::string_view WithoutMidnight(std::string_view id) {
  const bool is_midnight =
      id.size() == 19 && id.ends_with(" 00:00:00") && id[4] == '-' && id[7] == '-';
  return is_midnight ? id.substr(0, 10) : id;
}

// pandas writes 260 as 260.0 if its column has a missing id.
std::string_view WithoutPointZero(std::string_view id) {
  if (!id.ends_with(".0")) return id;
  const std::string_view whole = id.substr(0, id.size() - 2);
  const std::string_view digits = whole.substr(whole.starts_with('-') ? 1 : 0);
  return !digits.empty() && std::all_of(digits.begin(), digits.end(), IsDigit) ? whole : id;
}

bool IsWord(std::string_view text, std::string_view lower_case) {
  return std::equal(
      text.begin(), text.end(), lower_case.begin(), lower_case.end(),
      [](char c, char lower) { return (c >= 'A' && c <= 'Z' ? c + 32 : c) == lower; });
}

// Each tool has its own spelling of a truth value.
std::string_view WithPlainTruth(std::string_view id) {
  if (IsWord(id, "true")) return "true";
  return IsWord(id, "false") ? "false" : id;
}

template <class Number>
bool ReadsAs(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace

std::string_view IdIn(std::string_view cell) { return WithoutPointZero(Trimmed(cell)); }

std::string_view IdIn(std::string_view cell, KeyRule rule) {
  return rule == KeyRule::kVersion1 ? IdIn(cell) : WithoutMidnight(IdIn(cell));
}

void ForEachIdIn(std::string_view cell, std::string_view separator,
                 FunctionRef<void(std::string_view)> use) {
  while (true) {
    const size_t end = separator.empty() ? std::string_view::npos : cell.find(separator);
    if (const std::string_view id = IdIn(cell.substr(0, end)); !id.empty()) use(id);
    if (end == std::string_view::npos) return;
    cell.remove_prefix(end + separator.size());
  }
}

int64_t IdFeature::KeyOf(std::string_view cell) const {
  const std::string_view id = IdIn(cell, rule_);
  if (id.empty()) return kMissingKey;
  const int64_t key = hash_(WithPlainTruth(id));
  return key == kMissingKey ? 1 : key;
}

void IdFeature::AppendBag(std::string_view cell, std::string_view separator,
                          std::vector<int64_t>& keys) const {
  ForEachIdIn(cell, separator, [&](std::string_view id) { keys.push_back(KeyOf(id)); });
}

double ParseNumber(std::string_view cell) {
  using Limits = std::numeric_limits<double>;
  std::string_view text = Trimmed(cell);
  if (text.empty()) return Limits::quiet_NaN();
  if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
  if (int32_t count = 0; ReadsAs(text, count)) return count;  // The usual case, and quicker.
  double number = 0;
  if (ReadsAs(text, number)) return number;

  std::string with_point(text);
  std::replace(with_point.begin(), with_point.end(), ',', '.');
  if (ReadsAs(with_point, number)) return number;
  if (IsWord(text, "true") || IsWord(text, "false")) return IsWord(text, "true") ? 1 : 0;
  for (const char* missing : {"na", "n/a", "#n/a", "<na>", "null", "none", "\\n"}) {
    if (IsWord(text, missing)) return Limits::quiet_NaN();
  }
  return Limits::infinity();
}

NumberFeature::NumberFeature(std::string_view name_space, std::vector<double> edges)
    : edges_(std::move(edges)) {
  for (size_t i = 0; i < edges_.size(); ++i) {
    Require(std::isfinite(edges_[i]) && (i == 0 || edges_[i - 1] < edges_[i]),
            "edges must be finite and ascend, but edge ", i, " is ", edges_[i]);
  }
  const IdFeature numbers(name_space);
  for (size_t bucket = 0; bucket <= edges_.size(); ++bucket) {
    bucket_keys_.push_back(numbers.KeyOf(std::to_string(bucket)));
  }
  bucket_keys_.push_back(kMissingKey);
}

int64_t NumberFeature::KeyOf(double number) const { return KeyOfBucket(BucketOf(number)); }

size_t NumberFeature::BucketOf(double number) const {
  // A binary search with no branch on the data, which would be mispredicted half the time.
  size_t bucket = 0;
  for (size_t left = edges_.size() + 1; left > 1; left -= left / 2) {
    bucket += static_cast<size_t>(edges_[bucket + left / 2 - 1] <= number) * (left / 2);
  }
  return std::isnan(number) ? edges_.size() + 1 : bucket;
}

int64_t NumberFeature::KeyOf(std::string_view cell) const {
  const double number = ParseNumber(cell);
  Require(!std::isinf(number), "\"", cell, "\" is not a finite number");
  return KeyOf(number);
}

}  // namespace sparsefluid
