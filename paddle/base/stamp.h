// Numbers that mark a moment of change, so that caches can tell when they are stale.
#pragma once

#include <cstdint>

namespace sparsefluid {

// Larger than any returned before in this process.
uint64_t NewStamp();

}  // namespace sparsefluid
