#include "paddle/serving/json_document.h"

#include <simdjson.h>

#include <algorithm>
#include <new>
#include <optional>

namespace sparsefluid::serving {
namespace {

namespace ondemand = simdjson::ondemand;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr size_t kMostBytesToShow = 80;
constexpr size_t kUsualBytesOfValue = 12;

bool IsJsonSpace(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

// simdjson checks a number only by converting it, which fails beyond 64 bits.
bool IsJsonNumber(std::string_view token) {
  const char *at = token.data(), *const end = at + token.size();
  const auto skip = [&](char one, char other) {
    const bool is_there = at != end && (*at == one || *at == other);
    at += is_there ? 1 : 0;
    return is_there;
  };
  const auto skip_digits = [&] {
    const char* const first = at;
    while (at != end && '0' <= *at && *at <= '9') ++at;
    return at != first;
  };
  skip('-', '-');
  if (!skip('0', '0') && !skip_digits()) return false;
  if (skip('.', '.') && !skip_digits()) return false;
  if (!skip('e', 'E')) return at == end;
  skip('+', '-');
  return skip_digits() && at == end;
}

std::optional<JsonValue::Kind> KindOfToken(std::string_view token) {
  using enum JsonValue::Kind;
  if (IsJsonNumber(token)) return kNumber;
  if (token == "null") return kNull;
  if (token == "true" || token == "false") return kBool;
  if (token == "NaN" || token == "Infinity" || token == "-Infinity") return kNumber;
  return std::nullopt;
}

// simdjson has one error for a bad escape and for half of a surrogate pair, but only the first is
// not JSON. Takes the start of a string that is known to end, and returns the string as written.
std::string_view StringWithGoodEscapes(const char* first) {
  const auto is_hex = [](unsigned char c) { return std::isxdigit(c) != 0; };
  const char* at = first;
  while (*at != '"') {
    if (*at++ != '\\') continue;
    const char code = *at++;
    const bool is_good = code == 'u' ? std::all_of(at, at + 4, is_hex)
                                     : std::string_view("\"\\/bfnrt").find(code) != SIZE_MAX;
    if (!is_good) throw simdjson::simdjson_error(simdjson::STRING_ERROR);
  }
  return {first, at};
}

}  // namespace

// simdjson's On Demand interface finds the tokens, checks the structure and the UTF-8, and holds
// the strings. Its DOM would lose the digits of numbers.
class JsonDocument::Parser {
 public:
  explicit Parser(std::string_view text) : size_(text.size()) {
    padded_.reserve(size_ + simdjson::SIMDJSON_PADDING);
    padded_.append(text).append(simdjson::SIMDJSON_PADDING, '\0');
    values_.reserve(size_ / kUsualBytesOfValue + 1);
    const size_t skipped = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
    ondemand::document document;
    const simdjson::error_code error =
        parser_.iterate(padded_.data() + skipped, size_ - skipped, padded_.size() - skipped)
            .get(document);
    if (error == simdjson::MEMALLOC) throw std::bad_alloc();
    if (error != simdjson::SUCCESS) RefuseText(simdjson::error_message(error));
    try {
      if (document.is_scalar()) RefuseText("it must be a list or an object");
      Add(document.get_value(), {}, 1);
    } catch (const simdjson::simdjson_error& thrown) {
      RefuseText(thrown.what(), LocationIn(document));
    }
    if (const char* const rest = LocationIn(document)) RefuseText("more follows its end", rest);
  }

  const JsonValue& root() const { return values_[0]; }

 private:
  // Returns null at the end of the text.
  static const char* LocationIn(ondemand::document& document) {
    const char* at = nullptr;
    return document.current_location().get(at) == simdjson::SUCCESS ? at : nullptr;
  }

  [[noreturn]] void RefuseText(std::string_view why, const char* near = nullptr) const {
    const std::string place = near != nullptr ? Str(" near byte ", near - padded_.data() + 1) : "";
    Refuse(Refusal::kMalformed, "the request is not JSON in UTF-8", place, ": ", why);
  }

  [[gnu::always_inline]] void Add(ondemand::value given, std::string_view name, int depth) {
    if (++counted_ > kMostValues)
      Refuse(Refusal::kTooLarge, "a request may have up to 3,000,000 names and values");
    JsonValue& value = values_.emplace_back();
    value.name_ = name.data();
    value.name_size_ = name.size();
    std::string_view text = given.raw_json_token();
    const char first = *text.data();  // The padding follows even an empty token.
    if (first == '[' || first == '{') return FillContainer(given, first == '[', depth);
    if (first == '"') {
      const bool is_whole = given.get_string().get(text) == simdjson::SUCCESS;
      if (!is_whole) text = StringWithGoodEscapes(text.data() + 1);
      value.kind_ = is_whole ? JsonValue::Kind::kString : JsonValue::Kind::kBrokenString;
    } else {
      while (!text.empty() && IsJsonSpace(text.back())) text.remove_suffix(1);
      const std::optional<JsonValue::Kind> kind = KindOfToken(text);
      if (!kind) RefuseText(Str("expected a value, and not ", Quoted(text)), text.data());
      value.kind_ = *kind;
    }
    value.text_ = text.data();
    value.size_ = text.size();
  }

  // Adds the content of the last value.
  [[gnu::noinline]] void FillContainer(ondemand::value given, bool is_list, int depth) {
    if (++containers_ > kMostContainers)
      Refuse(Refusal::kTooLarge, "a request may have up to 500,000 lists and objects");
    if (depth > kMostDepth)
      Refuse(Refusal::kMalformed, "the request is not JSON that nests up to ", kMostDepth, " deep");
    const size_t own = values_.size() - 1;
    uint32_t count = 0;
    if (is_list) {
      for (const ondemand::value item : given.get_array()) {
        Add(item, {}, depth + 1);
        ++count;
      }
    } else {
      for (ondemand::field field : given.get_object()) {
        const char* const written = field.key().raw();
        std::string_view name;
        if (field.unescaped_key().get(name) != simdjson::SUCCESS)
          name = StringWithGoodEscapes(written);
        ++counted_;
        Add(field.value(), name, depth + 1);
        ++count;
      }
    }
    values_[own].kind_ = is_list ? JsonValue::Kind::kList : JsonValue::Kind::kObject;
    values_[own].size_ = count;
    values_[own].span_ = values_.size() - own;
  }

  size_t size_;
  std::string padded_;
  ondemand::parser parser_;
  std::vector<JsonValue> values_;
  int64_t counted_ = 0, containers_ = 0;
};

JsonDocument::JsonDocument(std::string_view text) : parser_(std::make_unique<Parser>(text)) {}
JsonDocument::~JsonDocument() = default;

const JsonValue& JsonDocument::root() const { return parser_->root(); }

std::string Quoted(std::string_view text) {
  return Str("'", text.substr(0, kMostBytesToShow), text.size() > kMostBytesToShow ? "'..." : "'");
}

std::string ToString(const JsonValue& value) {
  using enum JsonValue::Kind;
  if (value.kind() == kObject) return "an object";
  if (value.kind() == kString || value.kind() == kBrokenString) return Quoted(value.text());
  if (value.kind() != kList) return std::string(value.text().substr(0, kMostBytesToShow));
  std::string items;
  for (const JsonValue& item : value) {
    if (items.size() > kMostBytesToShow) return Str("[", items, ", ...]");
    items += Str(items.empty() ? "" : ", ", item);
  }
  return Str("[", items, "]");
}

}  // namespace sparsefluid::serving
