// The index of one table, whose layout is in key_cells.cuh.
#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/key_cells.cuh"
#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/cuda/sort_scan.cuh"
#include "paddle/kernels/key_index.h"

namespace sparsefluid::kernels::cuda {
namespace {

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
    const int64_t claim_cells = Claims::CellsFor(keys.size);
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

  Cells cells() const { return cells_; }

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

Cells CellsOf(const KeyIndex& index) { return static_cast<const CudaKeyIndex&>(index).cells(); }

std::unique_ptr<KeyIndex> NewKeyIndex() { return std::make_unique<CudaKeyIndex>(); }

}  // namespace sparsefluid::kernels::cuda
