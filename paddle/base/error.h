// The one exception that the library throws. Bad input never aborts the process.
#pragma once

#include <stdexcept>

#include "paddle/base/text.h"

namespace sparsefluid {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  ~Error() override;
};

[[noreturn]] void FailWith(std::initializer_list<TextPart> message);

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(const Parts&... message) {
  FailWith({TextPart(message)...});
}

// The message is put together only on failure, so pass its parts rather than a built string.
template <class... Parts>
void Require(bool condition, const Parts&... message) {
  if (!condition) Fail(message...);
}

}  // namespace sparsefluid
