#include "paddle/base/error.h"

namespace sparsefluid {

// Out of line, so that every library that catches an Error shares one type.
Error::~Error() = default;

void FailWith(std::initializer_list<TextPart> message) {
  throw Error(TextPart::Concatenate(message));
}

}  // namespace sparsefluid
