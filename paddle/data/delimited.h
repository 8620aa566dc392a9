// What Arrow's CSV parser leaves to its caller: where a record ends, so that threads can share a
// file; which line it is on; and dialects beyond RFC 4180, which are rewritten in it.
//
// A quote opens a field only at its start, or after spaces there. What follows its closing quote is
// part of the field. A line ends with LF, CRLF or CR.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "paddle/base/function_ref.h"

namespace sparsefluid::data {

struct Dialect {
  std::string separator;  // If empty, any run of spaces and tabs between fields.
  bool quotes = true;
  bool backslashes = false;  // Whether one escapes a quote or another, between quotes.
  std::string comment = {};  // What starts a line to skip, if anything does.
};

// Lines are counted from 0.
struct Framing {
  int64_t bytes = 0;                  // Of the whole records at the start of the text.
  int64_t lines = 0;                  // That end in them.
  std::optional<int64_t> open_quote;  // The line of a quote that does not close.
  // Of one that closes on another line, in the middle of a field, as two stray quotes would.
  std::optional<int64_t> stray_quote;
  std::optional<int64_t> misplaced_escape;  // Of a \" that closes a quote in mid-field.
};

// Unless the text `is_last` in its file, a record is whole only with its line's end.
Framing Frame(std::string_view text, const Dialect& dialect, bool is_last);

// Whether Arrow's parser takes the text as it is: the separator is one byte, there are no escapes
// or comments, no quote opens after spaces, and each record has `width` fields, empty lines aside.
bool IsPlain(std::string_view text, const Dialect& dialect, size_t width);

struct Record {
  int64_t offset = 0, end = 0;  // The end is after that of its line.
  int64_t line = 0, last_line = 0;
  std::vector<std::string> fields;
};

// Visits records while `visit` returns true. Empty lines and comments are none, and a record whose
// quote does not close is left out.
void ForEachRecord(std::string_view text, const Dialect& dialect,
                   FunctionRef<bool(const Record&)> visit);

struct Rewritten {
  std::string text;
  std::optional<Record> ragged;  // The first with too few or too many fields. The text ends there.
};

// With commas, and `width` fields in each record. A record may have any number if all are blank,
// and if the text `is_padded`, further ones that are empty.
Rewritten AsRfc4180(std::string_view text, const Dialect& dialect, size_t width, bool is_padded);

}  // namespace sparsefluid::data
