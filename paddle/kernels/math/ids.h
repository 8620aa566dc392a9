// What kernels need to know about a single id.
#pragma once

#include <cstdint>

#include "paddle/base/views.h"

namespace sparsefluid::kernels {

SPARSEFLUID_HOST_DEVICE constexpr bool InRange(int64_t id, int64_t limit) {
  return static_cast<uint64_t>(id) < static_cast<uint64_t>(limit);
}

// A slot is the position of a row in a table's memory. kNoSlot marks an id that has no row, and is
// out of every range.
inline constexpr int64_t kNoSlot = -1;

// The slots that the latest insertion filled, so `end` is also the number of keys.
struct SlotRange {
  int64_t begin;
  int64_t end;
};

// An id that stands for "nothing here". No value is reserved, so having none is a separate flag.
struct Padding {
  bool enabled = false;
  int64_t id = 0;

  SPARSEFLUID_HOST_DEVICE bool Is(int64_t other) const { return enabled & (other == id); }
};

// The section whose range holds `id`, given each section's end. An id outside all of them goes to
// the nearest.
SPARSEFLUID_HOST_DEVICE inline int64_t SectionOf(int64_t id, const int64_t* ends, int64_t count) {
  int64_t first = 0;
  while (count > 1) {
    const int64_t half = count / 2;
    first += ends[first + half - 1] <= id ? half : 0;
    count -= half;
  }
  return first;
}

SPARSEFLUID_HOST_DEVICE inline int64_t PositionAmong(int64_t id, Span<const int64_t> ascending) {
  if (ascending.size == 0) return kNoSlot;
  const int64_t at = SectionOf(id, ascending.data + 1, ascending.size);
  return ascending[at] == id ? at : kNoSlot;
}

}  // namespace sparsefluid::kernels
