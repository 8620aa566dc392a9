// What the fuzz targets share. A reader may refuse its input with an Error; anything else that goes
// wrong is a finding.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

#include "paddle/base/error.h"
#include "paddle/io/fluid/tensor_codec.h"

namespace sparsefluid {

// Each target defines it.
void Fuzz(const std::string& bytes);

// `rewrite` reads bytes and writes what it read. What it wrote must come through unchanged.
inline void CheckRoundTrip(const std::string& bytes,
                           FunctionRef<std::string(const std::string&)> rewrite) {
  std::string written;
  try {
    written = rewrite(bytes);
  } catch (const Error&) {
    return;
  }
  if (rewrite(written) != written) std::abort();
}

}  // namespace sparsefluid
