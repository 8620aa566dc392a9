#include "paddle/base/id_spellings.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdint>

namespace sparsefluid {
namespace {

constexpr size_t kLongestRespelled = 80;  // With kLargestExponent, a result fits its buffer.
constexpr int64_t kLargestExponent = 40;
constexpr int64_t kSecondsInDay = 86'400, kNanosInSecond = 1'000'000'000;

// Consumes a text from its start. A call that fails consumes nothing.
class TextScanner {
 public:
  explicit TextScanner(std::string_view text) : rest_(text) {}

  bool at_end() const { return rest_.empty(); }

  bool Take(char c) {
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  bool Take(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  std::string_view TakeDigits(size_t most = kLongestRespelled) {
    size_t size = 0;
    while (size < std::min(most, rest_.size()) && '0' <= rest_[size] && rest_[size] <= '9') ++size;
    const std::string_view digits = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return digits;
  }

  bool TakeNumber(size_t fewest_digits, size_t most_digits, int64_t& number) {
    TextScanner ahead = *this;
    const std::string_view digits = ahead.TakeDigits(most_digits);
    if (digits.size() < fewest_digits) return false;
    number = 0;
    for (const char digit : digits) number = number * 10 + (digit - '0');
    *this = ahead;
    return true;
  }

  // Takes a point and up to nine digits as nanoseconds, if they come next.
  int64_t TakeNanos() {
    TextScanner ahead = *this;
    const std::string_view digits = ahead.Take('.') ? ahead.TakeDigits(9) : "";
    if (digits.empty()) return 0;
    *this = ahead;
    int64_t nanos = 0;
    for (size_t i = 0; i < 9; ++i) nanos = nanos * 10 + (i < digits.size() ? digits[i] - '0' : 0);
    return nanos;
  }

 private:
  std::string_view rest_;
};

class SpellingWriter {
 public:
  explicit SpellingWriter(SpellingBuffer& buffer) : buffer_(buffer), end_(buffer.data()) {}

  std::string_view text() const { return {buffer_.data(), end_}; }

  void Add(std::string_view text) { end_ = std::copy(text.begin(), text.end(), end_); }
  void AddZeros(int64_t count) { end_ = std::fill_n(end_, std::max<int64_t>(count, 0), '0'); }
  void AddNumber(int64_t number) { end_ = std::to_chars(end_, buffer_.end(), number).ptr; }
  void AddPadded(int64_t number, int width) {
    for (int i = width - 1; i >= 0; --i, number /= 10) {
      end_[i] = static_cast<char>('0' + number % 10);
    }
    end_ += width;
  }
  void AddNanos(int64_t nanos) {
    if (nanos == 0) return;
    Add(".");
    AddPadded(nanos, 9);
    while (end_[-1] == '0') --end_;
  }

 private:
  SpellingBuffer& buffer_;
  char* end_;
};

// Numbers.

std::string_view WithoutLastZeros(std::string_view digits) {
  while (digits.ends_with('0')) digits.remove_suffix(1);
  return digits;
}

// From 2^53 on, a float64 stands for several whole numbers.
bool IsBeyondExactFloats(std::string_view digits) {
  constexpr std::string_view kFirst = "9007199254740992";
  return digits.size() > kFirst.size() || (digits.size() == kFirst.size() && digits >= kFirst);
}

// A float32 of 0.1 is written as 0.10000000149011612 once it has been widened, and as 0.1000000015
// by pandas' to_json. Returns its shortest digits, or `number` if that is no such spelling.
std::string_view AsShortFloat32(std::string_view number, SpellingBuffer& buffer) {
  constexpr size_t kFewestDigits = 8, kMostDigits = 17;
  constexpr int kFewestDecimals = 10;
  if (number.size() <= kFewestDigits) return number;
  const size_t point = number.find('.'), first = number.find_first_not_of("-0.");
  const size_t digits = number.size() - first - (first < point ? 1 : 0);
  if (digits < kFewestDigits || digits > kMostDigits) return number;
  double wide = 0;
  std::from_chars(number.data(), number.data() + number.size(), wide);
  const auto narrow = static_cast<float>(wide);
  const int decimals = std::max(static_cast<int>(number.size() - point - 1), kFewestDecimals);
  const bool is_float32 = std::abs(wide - narrow) <= 0.51 * std::pow(10.0, -decimals);
  if (!is_float32 || std::floor(narrow) == narrow) return number;
  return {buffer.data(),
          std::to_chars(buffer.begin(), buffer.end(), narrow, std::chars_format::fixed).ptr};
}

// Writes the number digit.fraction × 10^exponent with no exponent.
std::string_view WithoutExponent(bool is_negative, std::string_view digit,
                                 std::string_view fraction, int64_t exponent,
                                 SpellingBuffer& buffer) {
  SpellingWriter out(buffer);
  out.Add(is_negative ? "-" : "");
  if (exponent < 0) {
    out.Add("0.");
    out.AddZeros(-exponent - 1);
    out.Add(digit);
    out.Add(fraction);
    return out.text();
  }
  out.Add(digit);
  out.Add(fraction.substr(0, exponent));
  out.AddZeros(exponent - std::ssize(fraction));
  if (exponent < std::ssize(fraction)) {
    out.Add(".");
    out.Add(fraction.substr(exponent));
  }
  return out.text();
}

// Returns true for a short id such as 12.99 or -1, which has no last zero and no exponent.
bool IsStandardShortId(std::string_view id) {
  const size_t size = id.size();
  if (size > 8 || id.back() < '1' || id.back() > '9') return false;
  const auto is_e = [&](size_t back) { return size > back && (id[size - back] | 0x20) == 'e'; };
  return !is_e(2) && !is_e(3) && !is_e(4);
}

std::optional<StandardSpelling> RespelledNumber(std::string_view id, bool keeps_last_zeros,
                                                SpellingBuffer& buffer) {
  TextScanner in(id);
  const bool is_negative = in.Take('-');
  const std::string_view whole = in.TakeDigits();
  if (whole.empty()) return std::nullopt;
  const bool is_zero = whole.size() == 1 && whole[0] == '0';
  const std::string_view signed_whole = is_zero ? whole : id.substr(0, whole.end() - id.begin());
  if (in.at_end()) return {{signed_whole}};
  const bool has_point = in.Take('.');
  const std::string_view written = in.TakeDigits(), fraction = WithoutLastZeros(written);

  if (in.at_end()) {
    if (written.size() == 1 && fraction.empty())
      return {{signed_whole, whole[0] != '0' && IsBeyondExactFloats(whole)}};
    const bool is_padded = whole.size() > 1 && whole[0] == '0';
    if (written.empty() || is_padded) return {{id}};
    if (fraction.empty()) return {{signed_whole}};
    if (keeps_last_zeros && written.size() <= 3) return {{id}};
    return {{AsShortFloat32(id.substr(0, fraction.end() - id.begin()), buffer)}};
  }

  // An exponent counts only as tools write one, so that 1e3 and 12e45, which may be hex, are text.
  const bool is_capital = in.Take('E');
  if (whole.size() > 1 || !(is_capital || in.Take('e'))) return std::nullopt;
  const bool has_plus = in.Take('+'), has_minus = !has_plus && in.Take('-');
  int64_t exponent = 0;
  if (!(has_point || has_plus || has_minus) || !in.TakeNumber(1, 2, exponent) || !in.at_end() ||
      exponent > kLargestExponent) {
    return std::nullopt;
  }
  if (is_zero) return {{fraction.empty() ? whole : id}};
  if (has_minus) exponent = -exponent;
  const std::string_view plain = WithoutExponent(is_negative, whole, fraction, exponent, buffer);
  if (exponent < std::ssize(fraction)) return {{AsShortFloat32(plain, buffer)}};
  // A spreadsheet keeps six digits of a number that has twelve or more, as in 1.23457E+11.
  constexpr int64_t kFirstCutExponent = 11;
  const bool is_cut =
      is_capital && has_plus && exponent >= kFirstCutExponent && std::ssize(written) < exponent;
  return {{plain, is_cut || IsBeyondExactFloats(plain.substr(is_negative ? 1 : 0))}};
}

// Times.

struct SecondsAndNanos {
  int64_t seconds = 0, nanos = 0;  // The nanoseconds are not negative.
};

// Takes HH:MM:SS and any fraction. After a date, the seconds may be absent.
std::optional<SecondsAndNanos> TakeClock(TextScanner& in, bool needs_seconds) {
  int64_t hours = 0, minutes = 0, seconds = 0;
  if (!in.TakeNumber(2, 2, hours) || !in.Take(':') || !in.TakeNumber(2, 2, minutes)) {
    return std::nullopt;
  }
  const bool has_seconds = in.Take(':');
  if (has_seconds ? !in.TakeNumber(2, 2, seconds) : needs_seconds) return std::nullopt;
  if (hours > 23 || minutes > 59 || seconds > 59) return std::nullopt;
  return {{hours * 3600 + minutes * 60 + seconds, has_seconds ? in.TakeNanos() : 0}};
}

void AddClock(SecondsAndNanos clock, SpellingWriter& out) {
  out.AddPadded(clock.seconds / 3600, 2);
  out.Add(":");
  out.AddPadded(clock.seconds / 60 % 60, 2);
  out.Add(":");
  out.AddPadded(clock.seconds % 60, 2);
  out.AddNanos(clock.nanos);
}

// Takes Z, UTC, +02, +0200 or +02:00, and returns its seconds ahead of UTC.
std::optional<int64_t> TakeZone(TextScanner& in) {
  in.Take(' ');
  if (in.Take('Z') || in.Take("UTC")) return 0;
  const bool is_behind = in.Take('-');
  int64_t hours = 0, minutes = 0;
  if (!(is_behind || in.Take('+')) || !in.TakeNumber(2, 2, hours)) return std::nullopt;
  in.Take(':');
  in.TakeNumber(2, 2, minutes);
  return (hours * 3600 + minutes * 60) * (is_behind ? -1 : 1);
}

std::optional<std::string_view> RespelledTimeOfDay(std::string_view id, SpellingBuffer& buffer) {
  TextScanner in(id);
  const std::optional<SecondsAndNanos> clock = TakeClock(in, true);
  if (!clock || !in.at_end()) return std::nullopt;
  SpellingWriter out(buffer);
  AddClock(*clock, out);
  return out.text();
}

// Returns true for the usual date or time, which is its own spelling and need not be parsed.
bool IsStandardTime(std::string_view id) {
  constexpr size_t kDateSize = sizeof "2000-01-01" - 1;
  if (id.size() == kDateSize) return true;
  return id.size() == sizeof "2000-01-01 00:00:00" - 1 && id[kDateSize] == ' ' && id[16] == ':' &&
         !id.ends_with("00:00:00");
}

std::optional<std::string_view> RespelledTime(std::string_view id, SpellingBuffer& buffer) {
  namespace chrono = std::chrono;
  TextScanner in(id);
  int64_t year = 0, month = 0, day = 0;
  if (!in.TakeNumber(4, 4, year) || !in.Take('-') || !in.TakeNumber(2, 2, month) || !in.Take('-') ||
      !in.TakeNumber(2, 2, day) || !(in.Take(' ') || in.Take('T'))) {
    return std::nullopt;
  }
  const std::optional<SecondsAndNanos> clock = TakeClock(in, false);
  if (!clock) return std::nullopt;
  SpellingWriter out(buffer);
  if (in.at_end()) {
    const std::string_view date = id.substr(0, sizeof "2000-01-01" - 1);
    if (clock->seconds == 0 && clock->nanos == 0) return date;  // pandas makes a date a time.
    out.Add(date);
    out.Add(" ");
    AddClock(*clock, out);
    return out.text();
  }

  const std::optional<int64_t> zone = TakeZone(in);
  const auto local_date =
      chrono::year(static_cast<int>(year)) / static_cast<int>(month) / static_cast<int>(day);
  if (!zone || !in.at_end() || year == 0 || !local_date.ok()) return std::nullopt;
  const auto utc = chrono::sys_days(local_date) + chrono::seconds(clock->seconds - *zone);
  const auto midnight = chrono::floor<chrono::days>(utc);
  const chrono::year_month_day date(midnight);
  out.AddPadded(static_cast<int>(date.year()), 4);
  out.Add("-");
  out.AddPadded(static_cast<unsigned>(date.month()), 2);
  out.Add("-");
  out.AddPadded(static_cast<unsigned>(date.day()), 2);
  out.Add(" ");
  AddClock({(utc - midnight).count(), clock->nanos}, out);
  out.Add("Z");
  return out.text();
}

// Durations.

constexpr size_t kMostDigitsInDuration = 13;  // So many days still fit 64 bits as seconds.

SecondsAndNanos Negated(SecondsAndNanos duration) {
  if (duration.nanos == 0) return {-duration.seconds, 0};
  return {-duration.seconds - 1, kNanosInSecond - duration.nanos};
}

// pandas writes "-2 days +23:59:58.5", in which only the days have a sign.
std::optional<SecondsAndNanos> ParseDaysAndClock(std::string_view text) {
  TextScanner in(text);
  const bool is_negative = in.Take('-');
  int64_t days = 0;
  if (!in.TakeNumber(1, kMostDigitsInDuration, days) || !in.Take(" day")) return std::nullopt;
  in.Take('s');
  const bool has_clock = in.Take(" +") || in.Take(' ');
  const auto clock = has_clock ? TakeClock(in, true) : SecondsAndNanos{};
  if (!clock || !in.at_end()) return std::nullopt;
  return {{(is_negative ? -days : days) * kSecondsInDay + clock->seconds, clock->nanos}};
}

// Polars writes "-PT86401.5S" for what pandas writes as "P-2DT23H59M58.5S".
std::optional<SecondsAndNanos> ParseIsoDuration(std::string_view text) {
  TextScanner in(text);
  const bool is_negative = in.Take('-');
  if (!in.Take('P')) return std::nullopt;
  SecondsAndNanos total;
  bool has_part = false;
  const auto take_part = [&](char unit, int64_t seconds_in_unit) {
    TextScanner ahead = in;
    const int64_t sign = unit == 'D' && ahead.Take('-') ? -1 : 1;
    int64_t count = 0;
    // A count with a leading zero is not taken, since P01D is likelier to be a code.
    if (!ahead.Take('0') && !ahead.TakeNumber(1, kMostDigitsInDuration, count)) return;
    const int64_t nanos = unit == 'S' ? ahead.TakeNanos() : 0;
    if (!ahead.Take(unit)) return;
    total = {total.seconds + sign * count * seconds_in_unit, nanos};
    has_part = true;
    in = ahead;
  };
  take_part('D', kSecondsInDay);
  if (in.Take('T')) {
    has_part = false;
    take_part('H', 3600);
    take_part('M', 60);
    take_part('S', 1);
  }
  if (!has_part || !in.at_end()) return std::nullopt;
  return is_negative ? Negated(total) : total;
}

std::optional<SecondsAndNanos> ParseDuration(std::string_view text) {
  const bool is_iso = text.starts_with('P') || text.starts_with("-P");
  return is_iso ? ParseIsoDuration(text) : ParseDaysAndClock(text);
}

std::optional<std::string_view> RespelledDuration(std::string_view id, SpellingBuffer& buffer) {
  const std::optional<SecondsAndNanos> duration = ParseDuration(id);
  if (!duration) return std::nullopt;
  const SecondsAndNanos length = duration->seconds < 0 ? Negated(*duration) : *duration;
  SpellingWriter out(buffer);
  out.Add(duration->seconds < 0 ? "-PT" : "PT");
  out.AddNumber(length.seconds);
  out.AddNanos(length.nanos);
  out.Add("S");
  return out.text();
}

// UUIDs.

constexpr size_t kUuidSize = 36;

bool HasDashesOfUuid(std::string_view id) {
  return id.size() == kUuidSize && id[8] == '-' && id[13] == '-' && id[18] == '-' && id[23] == '-';
}

std::string_view InLowerCaseIfUuid(std::string_view id, SpellingBuffer& buffer) {
  // A digit, a dash and a small letter have this bit, and a capital lacks it.
  constexpr char kSmall = 0x20;
  constexpr uint64_t kAllSmall = 0x2020202020202020;
  uint64_t common = kAllSmall;
  for (const size_t at : {0, 8, 16, 24, 28}) {
    uint64_t word = 0;
    std::copy_n(id.data() + at, sizeof word, reinterpret_cast<char*>(&word));
    common &= word;
  }
  if (common == kAllSmall || id.find_first_not_of("0123456789-ABCDEFabcdef") < id.size()) return id;
  std::transform(id.begin(), id.end(), buffer.begin(), [](char c) { return c | kSmall; });
  return {buffer.data(), kUuidSize};
}

}  // namespace

StandardSpelling InStandardSpelling(std::string_view id, bool keeps_last_zeros,
                                    SpellingBuffer& buffer) {
  if (HasDashesOfUuid(id)) return {InLowerCaseIfUuid(id, buffer)};
  const char first = id[0];
  const bool may_be_a_value = ('0' <= first && first <= '9') || first == '-' || first == 'P';
  if (!may_be_a_value || id.size() > kLongestRespelled || IsStandardShortId(id)) return {id};
  if (id.size() >= sizeof "2000-01-01" - 1 && id[4] == '-' && id[7] == '-') {
    return {IsStandardTime(id) ? id : RespelledTime(id, buffer).value_or(id)};
  }
  if (id.size() > 2 && id[2] == ':') return {RespelledTimeOfDay(id, buffer).value_or(id)};
  if (const auto number = RespelledNumber(id, keeps_last_zeros, buffer)) return *number;
  return {RespelledDuration(id, buffer).value_or(id)};
}

std::optional<double> SecondsInDuration(std::string_view text) {
  const std::optional<SecondsAndNanos> duration = ParseDuration(text);
  if (!duration) return std::nullopt;
  // One division rounds once, as parsing the decimal seconds would.
  return (static_cast<double>(duration->seconds) * kNanosInSecond +
          static_cast<double>(duration->nanos)) /
         kNanosInSecond;
}

}  // namespace sparsefluid
