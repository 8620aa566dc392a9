// What the emulation has been asked to do so far, for tests of how many calls a step makes.
#pragma once

#include <atomic>
#include <cstdint>

namespace sparsefluid::emulated {

// A sort, a scan and a fill each count as one launch. A copy to or from the host that is not queued
// is also a wait.
struct Counts {
  std::atomic<int64_t> launches, copies, waits;
};

// tests/python/native_modules.py finds it by its symbol.
extern Counts counts;

}  // namespace sparsefluid::emulated
