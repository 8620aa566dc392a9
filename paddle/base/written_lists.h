// Reads a list that a tool has written into one cell of text, such as [0, 10] or ['a' 'b'].
// docs/ids.md defines the forms.
#pragma once

#include <string_view>

#include "paddle/base/function_ref.h"

namespace sparsefluid {

enum class WrittenList {
  kNone,      // The text is no list.
  kWords,     // Some item is neither a number nor in quotes, as in [deleted] or {a,b}.
  kLiterals,  // Each item is a number, a text in quotes or a null.
  kAbridged,  // NumPy has put "..." in place of some items.
};

inline bool MayBeWrittenList(std::string_view text) {
  return text.size() > 1 && (text[0] == '[' || text[0] == '{' || text[0] == '(');
}

// The text must be trimmed.
WrittenList KindOfWrittenList(std::string_view text);

// Calls `use` with the text of each item that is not null, those of inner lists included. Requires
// a text whose kind is not kNone. It allocates only for an item that has an escape.
void ForEachWrittenItem(std::string_view text, FunctionRef<void(std::string_view)> use);

}  // namespace sparsefluid
