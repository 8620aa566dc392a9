#include "paddle/platform/memory/arena.h"

#include <algorithm>
#include <utility>

#include "paddle/platform/memory/allocator.h"

namespace sparsefluid {
namespace {

constexpr int64_t kArenaAlignment = 64;
constexpr int64_t kLeastBlockBytes = 256 << 10, kMostSpareBytes = 4 << 20;

thread_local Arena* current_arena = nullptr;

}  // namespace

Arena::Use::Use(Arena* arena) : outer_(std::exchange(current_arena, arena)) {}
Arena::Use::~Use() { current_arena = outer_; }

Arena* Arena::Current() { return current_arena; }

std::byte* Arena::Take(int64_t bytes) {
  bytes = RoundUp(bytes, kArenaAlignment);
  while (block_ < std::ssize(blocks_) && used_ + bytes > blocks_[block_].bytes) {
    ++block_;
    used_ = 0;
  }
  if (block_ == std::ssize(blocks_)) {
    const int64_t size = std::max(bytes, std::clamp(capacity_, kLeastBlockBytes, kMostSpareBytes));
    const Use none(nullptr);
    blocks_.push_back({Allocate(CPUPlace(), size), size});
    capacity_ += size;
  }
  return blocks_[block_].memory.get() + std::exchange(used_, used_ + bytes);
}

void Arena::GiveBack(std::byte* memory, int64_t bytes) {
  bytes = RoundUp(bytes, kArenaAlignment);
  if (used_ >= bytes && memory + bytes == blocks_[block_].memory.get() + used_) used_ -= bytes;
}

}  // namespace sparsefluid
