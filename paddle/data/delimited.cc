#include "paddle/data/delimited.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>

#include "paddle/base/error.h"
#include "paddle/base/features.h"

namespace sparsefluid::data {
namespace {

constexpr size_t kNone = std::string_view::npos;

bool IsLineEnd(char c) { return c == '\n' || c == '\r'; }

int64_t LinesIn(std::string_view text) {
  int64_t lines = 0;
  for (size_t at = text.find('\n'); at != kNone; at = text.find('\n', at + 1)) ++lines;
  for (size_t at = text.find('\r'); at != kNone; at = text.find('\r', at + 1)) {
    if (!text.substr(at).starts_with("\r\n")) ++lines;
  }
  return lines;
}

// Positions in the text. All three are its size if there is no further quoted field.
struct Quoted {
  size_t field, open;
  size_t close;  // kNone if it has no end.
};

size_t ClosingQuote(std::string_view text, size_t open, const Dialect& dialect) {
  for (size_t at = open + 1; at < text.size(); ++at) {
    if (text[at] == '"' && !text.substr(at + 1).starts_with('"')) return at;
    if (text[at] == '"' || (text[at] == '\\' && dialect.backslashes)) ++at;
  }
  return kNone;
}

// `from` is 0, or just after a closing quote.
Quoted NextQuoted(std::string_view text, size_t from, const Dialect& dialect) {
  const auto starts_field = [&](size_t at) {
    return at == 0 || IsLineEnd(text[at - 1]) ||
           text.substr(from, at - from).ends_with(dialect.separator);
  };
  for (size_t open = dialect.quotes ? text.find('"', from) : kNone; open != kNone;
       open = text.find('"', open + 1)) {
    size_t field = open;
    while (!starts_field(field) && text[field - 1] == ' ') --field;
    if (starts_field(field)) return {field, open, ClosingQuote(text, open, dialect)};
  }
  return {text.size(), text.size(), text.size()};
}

bool EndsField(std::string_view rest, const Dialect& dialect) {
  while (!rest.starts_with(dialect.separator) && rest.starts_with(' ')) rest.remove_prefix(1);
  return rest.empty() || IsLineEnd(rest[0]) || rest.starts_with(dialect.separator);
}

void AppendUnescaped(std::string_view content, const Dialect& dialect, std::string& field) {
  for (size_t at = 0; at < content.size(); ++at) {
    const std::string_view pair = content.substr(at, 2);
    if (pair == R"("")" || (dialect.backslashes && (pair == R"(\")" || pair == R"(\\)"))) ++at;
    field += content[at];
  }
}

// Returns the first line end from `at` on, or a position shortly before the text's end if there is
// none, and counts the separators on the way. It takes eight bytes at a time.
size_t SkipWithinLine(std::string_view text, size_t at, char separator, size_t& count) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kOnes = 0x0101010101010101, kLowBits = 0x7F * kOnes;
  for (uint64_t word = 0; at + sizeof(word) <= text.size(); at += sizeof(word)) {
    std::memcpy(&word, text.data() + at, sizeof(word));
    const auto ones_where = [&](uint8_t byte) {
      const uint64_t differences = word ^ (byte * kOnes);
      return ~(((differences & kLowBits) + kLowBits) | differences) >> 7 & kOnes;
    };
    const uint64_t ends = ones_where('\n') | ones_where('\r');
    count += (ones_where(separator) & (ends ^ (ends - 1))) * kOnes >> 56;
    if (ends != 0) return at + std::countr_zero(ends) / 8;
  }
  return at;
}

bool IsBlank(std::string_view field) { return IdIn(field).empty(); }

void AppendField(std::string_view field, std::string& text) {
  const bool needs_quotes =
      std::ranges::any_of(field, [](char c) { return c == ',' || c == '"' || IsLineEnd(c); });
  if (needs_quotes) text += '"';
  for (const char c : field) text.append(c == '"' ? 2 : 1, c);
  text += needs_quotes ? "\"," : ",";
}

}  // namespace

Framing Frame(std::string_view text, const Dialect& dialect, bool is_last) {
  Require(!dialect.separator.empty(), "a separator cannot be empty");
  if (!is_last && text.ends_with('\r')) text.remove_suffix(1);  // An LF may follow.
  Framing framing;
  framing.needs_rewriting = dialect.separator.size() > 1 || dialect.backslashes;
  size_t cut = 0, stray = kNone;
  for (size_t from = 0;;) {
    const auto [field, open, close] = NextQuoted(text, from, dialect);
    size_t end = field;
    while (end > from && !IsLineEnd(text[end - 1])) --end;
    if (end > from) cut = end;
    if (close == kNone) framing.open_quote = LinesIn(text.substr(0, open));
    if (close >= text.size()) break;
    framing.needs_rewriting |= field < open;
    from = close + 1;
    if (stray == kNone && !EndsField(text.substr(from), dialect) &&
        LinesIn(text.substr(open, close - open)) > 0) {
      stray = open;
    }
  }
  if (is_last && !framing.open_quote) cut = text.size();
  if (stray < cut) framing.stray_quote = LinesIn(text.substr(0, stray));
  framing.bytes = static_cast<int64_t>(cut);
  framing.lines = LinesIn(text.substr(0, cut));
  return framing;
}

bool HasWidth(std::string_view text, const Dialect& dialect, size_t width) {
  const char separator = dialect.separator.at(0);
  size_t fields = 1, record = 0;  // Those of the current record so far, and where it starts.
  for (size_t at = 0; at < text.size();) {
    const auto [field, open, close] = NextQuoted(text, at, dialect);
    for (; at < field; ++at) {
      at = SkipWithinLine(text.substr(0, field - 1), at, separator, fields);
      fields += text[at] == separator ? 1 : 0;
      if (!IsLineEnd(text[at])) [[likely]]
        continue;
      if (at > record && fields != width) return false;
      fields = 1;
      record = at + 1;
    }
    if (close == kNone) return false;
    at = close + 1;
  }
  return record == text.size() || fields == width;
}

void ForEachRecord(std::string_view text, const Dialect& dialect,
                   FunctionRef<bool(const Record&)> visit) {
  Require(!dialect.separator.empty(), "a separator cannot be empty");
  Record record{0, 0, {""}};
  for (size_t at = 0; at < text.size();) {
    const auto [field, open, close] = NextQuoted(text, at, dialect);
    while (at < field) {
      const std::string_view rest = text.substr(at, field - at);
      if (IsLineEnd(rest[0])) {
        if (!visit(record)) return;
        at += rest.starts_with("\r\n") ? 2 : 1;
        record.line += LinesIn(text.substr(record.offset, at - record.offset));
        record.offset = static_cast<int64_t>(at);
        record.fields.assign(1, "");
      } else if (rest[0] == dialect.separator[0] && rest.starts_with(dialect.separator)) {
        at += dialect.separator.size();
        record.fields.emplace_back();
      } else {
        record.fields.back() += text[at++];
      }
    }
    if (close == kNone) return;
    if (open == text.size()) break;
    AppendUnescaped(text.substr(open + 1, close - open - 1), dialect, record.fields.back());
    at = close + 1;
  }
  if (record.offset < std::ssize(text)) visit(record);
}

Rewritten AsRfc4180(std::string_view text, const Dialect& dialect, size_t width) {
  Require(width > 0, "a record needs a field");
  Rewritten out;
  out.text.reserve(text.size());
  int64_t row = 0;
  ForEachRecord(text, dialect, [&](const Record& record) {
    const std::vector<std::string>& fields = record.fields;
    if (fields.size() != width && std::ranges::all_of(fields, IsBlank)) {
      if (fields.size() > 1) out.text.append(width - 1, ',') += '\n';
    } else if (fields.size() < width ||
               !std::all_of(fields.begin() + static_cast<int64_t>(width), fields.end(),
                            std::mem_fn(&std::string::empty))) {
      out.ragged = record;
    } else {
      if (fields.size() > width && !out.padded) out.padded = row;
      for (size_t i = 0; i < width; ++i) AppendField(fields[i], out.text);
      out.text.back() = '\n';
      row += std::ranges::all_of(fields, IsBlank) ? 0 : 1;
    }
    return !out.ragged;
  });
  return out;
}

}  // namespace sparsefluid::data
