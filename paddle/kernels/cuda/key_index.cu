// Linear probing over 16-byte cells, about half of which at most hold keys. Whether a cell is in
// use shows in its slot, so no key is reserved. An erased key's cell stays in the way until the
// next rehash.
#include <bit>

#include "paddle/base/atomic.h"
#include "paddle/base/random.h"
#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/cuda/sort_scan.cuh"
#include "paddle/kernels/key_index.h"

namespace sparsefluid::kernels::cuda {
namespace {

constexpr uint64_t kEmpty = ~uint64_t{0};  // As a slot, it reads as kNoSlot.
constexpr uint64_t kErased = kEmpty - 1;
constexpr int64_t kNoCell = -1;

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

  // Returns the cell that all copies of keys[i] share.
  SPARSEFLUID_HOST_DEVICE int64_t Claim(Span<const int64_t> keys, uint64_t i) const {
    for (uint64_t at = Mix(keys.data[i]) & mask;; at = (at + 1) & mask) {
      const uint64_t holder = AtomicCompareAndSwap(holders[at], kEmpty, i);
      if (holder != kEmpty && keys.data[holder] != keys.data[i]) continue;
      if (holder != kEmpty && holder > i) AtomicMin(holders[at], i);
      return static_cast<int64_t>(at);
    }
  }
};

void MoveCells(Cells from, Cells to) {
  Launch(from.count(), [=] SPARSEFLUID_DEVICE(int64_t i) {
    const Cell cell = from.data[i];
    if (cell.slot != kEmpty && cell.slot != kErased) to.Add(cell);
  });
}

class CudaKeyIndex final : public KeyIndex {
 public:
  CudaKeyIndex() { Rehash(6); }

  // `count` keys may fill half the cells, and with `perhaps_more` three quarters.
  void Reserve(int64_t count, int64_t perhaps_more) override {
    const int64_t most = count + perhaps_more;
    Cells larger = cells_;
    while (larger.count() < 2 * count || 3 * larger.count() < 4 * most) ++larger.bits;
    if (larger.bits > cells_.bits || 8 * (most + erased_) > 7 * cells_.count()) Rehash(larger.bits);
  }

  int64_t Find(Span<const int64_t> keys, Padding padding, int64_t* slots) const override {
    const Cells cells = cells_;
    Launch(keys.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      slots[i] = padding.Is(keys[i]) ? kNoSlot : cells.Search(keys[i]).slot;
    });
    return keys.size;
  }

  int64_t FindOrInsert(Span<const int64_t> keys, Padding padding, int64_t* slots,
                       FunctionRef<int64_t*(int64_t)> make_room, SlotRange* latest) override {
    if (keys.size == 0) return 0;
    int64_t* const key_by_slot = make_room(keys.size);
    const Cells cells = cells_;
    const auto claim_cells =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(keys.size + keys.size / 2 + 1));
    const auto holders = DeviceScratch<uint64_t>(claim_cells);
    const Claims claims{holders.data(), static_cast<uint64_t>(claim_cells - 1)};
    const auto by_position = DeviceScratch<int64_t>(2 * keys.size + 1);
    int64_t* const claimed = by_position.data();
    int64_t* const wins_before = claimed + keys.size;
    const auto storage = DeviceScratch<std::byte>(ScanStorageBytes<WonClaims>(keys.size + 1));

    gpu::SetBytes(claims.holders, 0xFF, claim_cells * int64_t{sizeof(uint64_t)});
    Launch(keys.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      const bool is_padding = padding.Is(keys[i]);
      const int64_t slot = is_padding ? kNoSlot : cells.Search(keys[i]).slot;
      slots[i] = slot;
      claimed[i] = slot == kNoSlot && !is_padding ? claims.Claim(keys, i) : kNoCell;
      if (i == 0) latest->begin = latest->end;
    });
    ExclusiveSum(WonClaims{{claimed, keys.size}, claims.holders}, keys.size + 1, wins_before,
                 storage.span());
    Launch(keys.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      if (i == 0) latest->end = latest->begin + wins_before[keys.size];
      if (claimed[i] == kNoCell) return;
      const auto winner = static_cast<int64_t>(claims.holders[claimed[i]]);
      const int64_t slot = latest->begin + wins_before[winner];
      slots[i] = slot;
      if (winner != i) return;
      cells.Add({keys[i], static_cast<uint64_t>(slot)});
      key_by_slot[slot] = keys[i];
    });
    return keys.size;
  }

  void Erase(Span<const int64_t> keys) override {
    const Cells cells = cells_;
    Launch(keys.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      cells.data[cells.Search(keys[i]).cell].slot = kErased;
    });
    erased_ += keys.size;
  }

  void Renumber(Span<const int64_t> keys, const int64_t* slots) override {
    const Cells cells = cells_;
    Launch(keys.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      cells.data[cells.Search(keys[i]).cell].slot = slots[i];
    });
  }

  void Clear() override {
    gpu::SetBytes(cells_.data, 0xFF, bytes());
    erased_ = 0;
  }
  int64_t bytes() const override { return cells_.count() * int64_t{sizeof(Cell)}; }

  void CountProbes(Span<const int64_t> keys, int64_t* probes) const override {
    const Cells cells = cells_;
    Launch(keys.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      probes[i] = 1 + cells.Wrap(cells.Search(keys[i]).cell - cells.Home(keys[i]));
    });
  }

 private:
  void Rehash(int bits) {
    const int64_t bytes = int64_t{sizeof(Cell)} << bits;
    auto memory = gpu::NewGrowingMemory();
    memory->Reserve(bytes);
    gpu::SetBytes(memory->data(), 0xFF, bytes);
    const Cells larger{memory->as<Cell>(), bits};
    if (memory_) MoveCells(cells_, larger);
    memory_ = std::move(memory);
    cells_ = larger;
    erased_ = 0;
  }

  std::unique_ptr<GrowingMemory> memory_;
  Cells cells_;
  int64_t erased_ = 0;
};

}  // namespace

std::unique_ptr<KeyIndex> NewKeyIndex() { return std::make_unique<CudaKeyIndex>(); }

}  // namespace sparsefluid::kernels::cuda
