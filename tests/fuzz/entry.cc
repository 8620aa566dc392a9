#include "tests/fuzz/fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  sparsefluid::Fuzz({data, size});
  return 0;
}
