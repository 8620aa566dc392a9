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
  std::string separator;  // Not empty.
  bool quotes = true;
  bool backslashes = false;  // Whether one escapes a quote or another, between quotes.
};

// Lines are counted from 0.
struct Framing {
  int64_t bytes = 0;  // Of the whole records at the start of the text.
  int64_t lines = 0;  // That end in them.
  bool needs_rewriting = false;
  std::optional<int64_t> open_quote;  // The line of a quote that does not close.
  // Of one that closes on another line, in the middle of a field, as two stray quotes would.
  std::optional<int64_t> stray_quote;
};

// Unless the text `is_last` in its file, a record is whole only with its line's end.
Framing Frame(std::string_view text, const Dialect& dialect, bool is_last);

// Whether each record has `width` fields, empty lines aside. The text's Framing must not need
// rewriting. Arrow's parser takes such a text as it is.
bool HasWidth(std::string_view text, const Dialect& dialect, size_t width);

struct Record {
  int64_t offset, line;
  std::vector<std::string> fields;
};

// Visits records while `visit` returns true. One whose quote does not close is left out.
void ForEachRecord(std::string_view text, const Dialect& dialect,
                   FunctionRef<bool(const Record&)> visit);

struct Rewritten {
  std::string text;
  std::optional<Record> ragged;   // The first with too few or too many fields. The text ends there.
  std::optional<int64_t> padded;  // The first with empty ones too many, among those not blank.
};

// With commas, and `width` fields in each record. A record may have more if those are empty, and
// any number if all are blank.
Rewritten AsRfc4180(std::string_view text, const Dialect& dialect, size_t width);

}  // namespace sparsefluid::data
