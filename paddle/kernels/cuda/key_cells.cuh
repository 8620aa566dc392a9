// Linear probing over 16-byte cells, about half of which at most hold keys. Whether a cell is in
// use shows in its slot, so no key is reserved. An erased key's cell stays in the way until the
// next rehash.
#pragma once

#include <bit>

#include "paddle/base/atomic.h"
#include "paddle/base/random.h"
#include "paddle/kernels/key_index.h"

namespace sparsefluid::kernels::cuda {

inline constexpr uint64_t kEmpty = ~uint64_t{0};  // As a slot, it reads as kNoSlot.
inline constexpr uint64_t kErased = kEmpty - 1;
inline constexpr int64_t kNoCell = -1;

struct alignas(16) Cell {
  int64_t key;
  uint64_t slot;
};

struct Cells {
  Cell* data = nullptr;
  int bits = 0;

  SPARSEFLUID_HOST_DEVICE int64_t count() const { return int64_t{1} << bits; }
  SPARSEFLUID_HOST_DEVICE int64_t Wrap(int64_t at) const { return at & (count() - 1); }
  SPARSEFLUID_HOST_DEVICE int64_t Home(int64_t key) const {
    return static_cast<int64_t>(Mix(key) >> (64 - bits));
  }

  struct Stop {
    int64_t cell;
    int64_t slot;
  };
  SPARSEFLUID_HOST_DEVICE Stop Search(int64_t key) const {
    for (int64_t at = Home(key);; at = Wrap(at + 1)) {
      const Cell cell = data[at];
      if (cell.slot == kEmpty || (cell.key == key && cell.slot != kErased)) {
        return {at, static_cast<int64_t>(cell.slot)};
      }
    }
  }

  // For a key that is absent, and that no other thread adds.
  SPARSEFLUID_HOST_DEVICE void Add(Cell cell) const {
    int64_t at = Home(cell.key);
    while (AtomicCompareAndSwap(data[at].slot, kEmpty, cell.slot) != kEmpty) at = Wrap(at + 1);
    data[at].key = cell.key;
  }
};

// A hash table of one batch's absent keys. Each cell holds a position, and the first of a key wins.
struct Claims {
  uint64_t* holders;
  uint64_t mask;
  uint64_t first = 0;  // The position of the batch's first key, where several share one scan.

  // How many cells a batch needs.
  static int64_t CellsFor(int64_t keys) {
    return static_cast<int64_t>(std::bit_ceil<uint64_t>(keys + keys / 2 + 1));
  }

  // Returns the cell that all copies of keys[i] share.
  SPARSEFLUID_HOST_DEVICE int64_t Claim(Span<const int64_t> keys, uint64_t i) const {
    for (uint64_t at = Mix(keys.data[i]) & mask;; at = (at + 1) & mask) {
      const uint64_t holder = AtomicCompareAndSwap(holders[at], kEmpty, first + i);
      if (holder != kEmpty && keys.data[holder - first] != keys.data[i]) continue;
      if (holder != kEmpty && holder > first + i) AtomicMin(holders[at], first + i);
      return static_cast<int64_t>(at);
    }
  }
};

// For an index that this backend made. They are valid until it next makes room.
Cells CellsOf(const KeyIndex& index);

}  // namespace sparsefluid::kernels::cuda
