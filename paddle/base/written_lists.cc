#include "paddle/base/written_lists.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>

namespace sparsefluid {
namespace {

constexpr std::string_view kListSpaces = " \t\r\n";

struct WrittenItem {
  std::string_view text;  // Without its quotes, but with its escapes.
  bool is_quoted = false;
};

bool IsListQuote(char c) { return c == '\'' || c == '"'; }

// Returns the position of the quote that closes the one at the start, or npos.
size_t ClosingQuote(std::string_view text) {
  for (size_t at = 1; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    if (text[at] == text[0]) return at;
  }
  return std::string_view::npos;
}

// NumPy 2 writes a scalar in a list as np.int64(7) or np.str_('a'). Returns the length of the part
// up to its value, or 0.
size_t NumpyPrefixSize(std::string_view text) {
  if (!text.starts_with("np.")) return 0;
  const size_t end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_", 3);
  return end != std::string_view::npos && text[end] == '(' ? end + 1 : 0;
}

bool IsLiteral(std::string_view word) {
  constexpr std::string_view kWords[] = {"None", "null", "NULL",  "<NA>",
                                         "True", "true", "False", "false"};
  double number = 0;
  const char* const end = word.data() + word.size();
  return std::from_chars(word.data(), end, number).ptr == end ||
         std::ranges::find(kWords, word) != std::end(kWords);
}

// NumPy puts spaces between numbers, where others put commas. Other words may have spaces of their
// own, so a run of words is split only if all of them are literals.
template <class Use>
void SplitBareWords(std::string_view run, const Use& use) {
  const auto for_each_word = [run](const auto& visit) {
    for (size_t begin = 0; begin < run.size();) {
      const size_t end = std::min(run.find_first_of(kListSpaces, begin), run.size());
      visit(run.substr(begin, end - begin));
      begin = run.find_first_not_of(kListSpaces, end);
    }
  };
  bool are_literals = true;
  for_each_word([&](std::string_view word) { are_literals &= word == "..." || IsLiteral(word); });
  if (!are_literals) return use(WrittenItem{run});
  for_each_word([&](std::string_view word) { use(WrittenItem{word}); });
}

// Returns whether the text is one list. If it is not, `use` may have been called all the same.
template <class Use>
bool ScanWrittenList(std::string_view text, const Use& use) {
  const char open = text[0];
  const char close = open == '[' ? ']' : (open == '{' ? '}' : ')');
  const auto ends_bare_words = [&](char c) { return c == ',' || c == open || c == close; };
  int64_t depth = 0;
  while (!text.empty()) {
    if (ends_bare_words(text[0]) || kListSpaces.find(text[0]) != std::string_view::npos) {
      depth += (text[0] == open ? 1 : 0) - (text[0] == close ? 1 : 0);
      text.remove_prefix(1);
      if (depth == 0) return text.empty();
      continue;
    }
    const size_t prefix = NumpyPrefixSize(text);
    text.remove_prefix(prefix);
    if (!text.empty() && IsListQuote(text[0])) {
      const size_t end = ClosingQuote(text);
      if (end == std::string_view::npos) return false;
      use(WrittenItem{text.substr(1, end - 1), true});
      text.remove_prefix(end + 1);
      if (text.starts_with(':')) return false;  // It is a dict.
    } else {
      // A quote after a space starts the next item, as in [None 'a'].
      size_t end = 0;
      while (end < text.size() && !ends_bare_words(text[end]) &&
             !(prefix > 0 && text[end] == ')') &&
             !(end > 0 && text[end - 1] == ' ' && IsListQuote(text[end]))) {
        ++end;
      }
      const std::string_view run = text.substr(0, end);
      SplitBareWords(run.substr(0, run.find_last_not_of(kListSpaces) + 1), use);
      text.remove_prefix(end);
    }
    if (prefix > 0 && !text.starts_with(')')) return false;
    text.remove_prefix(prefix > 0 ? 1 : 0);
  }
  return false;
}

void AppendUtf8(uint32_t code, std::string& text) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const int following = code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3);
  text.push_back(static_cast<char>(0xFF80 >> following | code >> 6 * following));
  for (int i = following - 1; i >= 0; --i) {
    text.push_back(static_cast<char>(0x80 | (code >> 6 * i & 0x3F)));
  }
}

// Takes an escape such as \xa0, \u00e9 or \U0001f600 from the start of the text, if it has one.
bool TakeCodePoint(std::string_view& text, uint32_t& code) {
  if (text.size() < 2 || text[0] != '\\') return false;
  const size_t digits = text[1] == 'x' ? 2 : (text[1] == 'u' ? 4 : (text[1] == 'U' ? 8 : 0));
  if (digits == 0 || text.size() < 2 + digits) return false;
  const char* const end = text.data() + 2 + digits;
  if (std::from_chars(text.data() + 2, end, code, 16).ptr != end) return false;
  text.remove_prefix(2 + digits);
  return true;
}

// It reads the escapes of both Python and JSON.
std::string WithoutEscapes(std::string_view text) {
  constexpr std::string_view kLetters = "bfnrt", kControls = "\b\f\n\r\t";
  const auto is_in = [](uint32_t code, uint32_t first) { return code - first < 0x400; };
  std::string plain;
  while (!text.empty()) {
    if (uint32_t code = 0; TakeCodePoint(text, code)) {
      std::string_view rest = text;
      if (uint32_t low = 0; is_in(code, 0xD800) && TakeCodePoint(rest, low) && is_in(low, 0xDC00)) {
        code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
        text = rest;
      }
      const bool is_valid = code <= 0x10FFFF && !is_in(code, 0xD800) && !is_in(code, 0xDC00);
      AppendUtf8(is_valid ? code : 0xFFFD, plain);
    } else if (text[0] == '\\' && text.size() > 1) {
      const size_t letter = kLetters.find(text[1]);
      plain.push_back(letter == std::string_view::npos ? text[1] : kControls[letter]);
      text.remove_prefix(2);
    } else {
      plain.push_back(text[0]);
      text.remove_prefix(1);
    }
  }
  return plain;
}

}  // namespace

WrittenList KindOfWrittenList(std::string_view text) {
  if (!MayBeWrittenList(text)) return WrittenList::kNone;
  bool has_words = false, is_abridged = false;
  const bool is_list = ScanWrittenList(text, [&](WrittenItem item) {
    if (item.is_quoted) return;
    (item.text == "..." ? is_abridged : has_words) |= !IsLiteral(item.text);
  });
  // Ordinary text is often in parentheses, as MovieLens's "(no genres listed)" is.
  if (!is_list || (has_words && text[0] == '(')) return WrittenList::kNone;
  if (has_words) return WrittenList::kWords;
  if (!is_abridged) return WrittenList::kLiterals;
  return text.size() > sizeof "[ ... ]" ? WrittenList::kAbridged : WrittenList::kNone;
}

void ForEachWrittenItem(std::string_view text, FunctionRef<void(std::string_view)> use) {
  ScanWrittenList(text, [&](WrittenItem item) {
    if (item.is_quoted) {
      const bool has_escapes = item.text.find('\\') != std::string_view::npos;
      return has_escapes ? use(WithoutEscapes(item.text)) : use(item.text);
    }
    // NumPy writes a whole float as "10.".
    if (item.text.ends_with('.') && IsLiteral(item.text)) item.text.remove_suffix(1);
    if (item.text != "None") use(item.text);
  });
}

}  // namespace sparsefluid
