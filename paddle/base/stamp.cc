#include "paddle/base/stamp.h"

#include <atomic>

namespace sparsefluid {

uint64_t NewStamp() {
  static std::atomic<uint64_t> latest = 0;
  return ++latest;
}

}  // namespace sparsefluid
