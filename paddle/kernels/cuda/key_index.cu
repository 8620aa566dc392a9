// Linear probing over 16-byte cells, at most half of which hold keys. Whether a cell is in use
// shows in its slot, so no key is reserved. An erased key's cell stays in the way until the next
// rehash.
#include "paddle/base/atomic.h"
#include "paddle/base/random.h"
#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/cuda/prefix_count.cuh"
#include "paddle/kernels/key_index.h"

namespace sparsefluid::kernels::cuda {
namespace {

constexpr uint64_t kEmpty = ~uint64_t{0};  // As a slot, it reads as kNoSlot.
constexpr uint64_t kClaimed = uint64_t{1} << 62;
constexpr uint64_t kErased = kClaimed - 1;
constexpr int64_t kNoCell = -1;

struct alignas(16) Cell {
  int64_t key;
  uint64_t slot;  // During an insertion, kClaimed plus the position of a new key in the batch.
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

  // Finds the one cell that all copies of the absent keys[i] share; their first position wins it.
  SPARSEFLUID_HOST_DEVICE int64_t Claim(Span<const int64_t> keys, int64_t i) const {
    for (int64_t at = Home(keys[i]);; at = Wrap(at + 1)) {
      const uint64_t holder = AtomicCompareAndSwap(data[at].slot, kEmpty, kClaimed + i);
      if (holder == kEmpty) return at;
      if (holder >= kClaimed && keys.data[holder - kClaimed] == keys[i]) {
        AtomicMin(data[at].slot, kClaimed + i);
        return at;
      }
    }
  }
};

void MoveCells(Cells from, Cells to) {
  Launch(from.count(), [=] SPARSEFLUID_DEVICE(int64_t i) {
    const Cell cell = from.data[i];
    if (cell.slot == kEmpty || cell.slot == kErased) return;
    int64_t at = to.Home(cell.key);
    while (AtomicCompareAndSwap(to.data[at].slot, kEmpty, cell.slot) != kEmpty) {
      at = to.Wrap(at + 1);
    }
    to.data[at].key = cell.key;
  });
}

class CudaKeyIndex final : public KeyIndex {
 public:
  CudaKeyIndex() { Rehash(6); }

  void Reserve(int64_t count) override {
    Cells larger = cells_;
    while (larger.count() < 2 * count) ++larger.bits;
    if (larger.bits > cells_.bits || 4 * (count + erased_) > 3 * cells_.count())
      Rehash(larger.bits);
  }

  int64_t Find(Span<const int64_t> keys, Padding padding, int64_t* slots) const override {
    const Cells cells = cells_;
    Launch(keys.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      slots[i] = padding.Is(keys[i]) ? kNoSlot : cells.Search(keys[i]).slot;
    });
    return keys.size;
  }

  int64_t Insert(Span<const int64_t> keys, Padding padding, int64_t* slots, int64_t* key_by_slot,
                 SlotRange* latest) override {
    const Cells cells = cells_;
    const auto claims = DeviceScratch<int64_t>(keys.size);
    int64_t* const cell_of = claims.data();
    PrefixCount winners(keys.size);  // Nothing may fail to allocate while cells are claimed.

    Launch(keys.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      cell_of[i] = slots[i] == kNoSlot && !padding.Is(keys[i]) ? cells.Claim(keys, i) : kNoCell;
    });
    const int64_t* const rank = winners.Of([=] SPARSEFLUID_DEVICE(int64_t i) {
      return cell_of[i] != kNoCell && cells.data[cell_of[i]].slot == kClaimed + i;
    });
    Launch(keys.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      if (rank[i] == rank[i + 1]) return;
      const int64_t slot = latest->end + rank[i];
      cells.data[cell_of[i]] = {keys[i], static_cast<uint64_t>(slot)};
      key_by_slot[slot] = keys[i];
    });
    Launch(keys.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      if (cell_of[i] != kNoCell) slots[i] = static_cast<int64_t>(cells.data[cell_of[i]].slot);
      if (i == 0) *latest = {latest->end, latest->end + rank[keys.size]};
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
