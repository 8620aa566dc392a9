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

inline std::string Written(FunctionRef<void(Output&)> write) {
  char* data = nullptr;
  size_t size = 0;
  std::FILE* const file = open_memstream(&data, &size);
  Output output(file);
  write(output);
  std::fclose(file);
  std::string bytes(data, size);
  std::free(data);
  return bytes;
}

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
