#include "paddle/base/error.h"

namespace sparsefluid {

Error::Error(ErrorKind kind, const std::string& message, std::string variable)
    : std::runtime_error(message), kind_(kind), variable_(std::move(variable)) {}

// Out of line, so that every library that catches an Error shares one type.
Error::~Error() = default;

Error Error::Reworded(const std::string& message) const { return {kind_, message, variable_}; }

void FailWith(std::initializer_list<TextPart> message, ErrorKind kind) {
  throw Error(kind, TextPart::Concatenate(message));
}

}  // namespace sparsefluid
