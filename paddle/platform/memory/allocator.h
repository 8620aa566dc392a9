// Memory on any place. Freed blocks are kept for reuse, so a steady step asks the system for none.
// All of it is safe to call from several threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "paddle/base/views.h"
#include "paddle/platform/memory/arena.h"
#include "paddle/platform/place.h"

namespace sparsefluid {

// Uninitialized, never null, and aligned to a cache line. Throws if memory runs out.
std::shared_ptr<std::byte> Allocate(Place place, int64_t bytes);

// Host memory on either side is free to be used on return.
void CopyBytes(Place to_place, void* to, Place from_place, const void* from, int64_t bytes);
void SetBytes(Place place, void* data, int value, int64_t bytes);

// Waits for the place's queued work, then reads one value.
template <class T>
T ReadBack(Place place, const T* value) {
  T copy;
  CopyBytes(CPUPlace(), &copy, place, value, sizeof(T));
  return copy;
}

// Gives the kept blocks back to the system.
void ReleaseCachedMemory();

struct MemoryCounts {
  int64_t bytes_handed_out = 0;
  int64_t system_allocations = 0;  // Blocks that the cache could not supply.
  int64_t overruns = 0;            // Found under FLAGS_sparsefluid_check_memory.
};
MemoryCounts CountsSoFar();

// A kernel's working memory. On CUDA it may be dropped while the kernels that use it are queued.
template <class T>
class Scratch {
 public:
  Scratch(Place place, int64_t size)
      : memory_(Allocate(place, size * int64_t{sizeof(T)})), size_(size) {}
  Scratch(Scratch&&) noexcept = default;
  Scratch& operator=(Scratch&&) noexcept = default;
  ~Scratch() {
    Arena* const arena = memory_ && memory_.use_count() == 0 ? Arena::Current() : nullptr;
    if (arena != nullptr) arena->GiveBack(memory_.get(), size_ * int64_t{sizeof(T)});
  }

  T* data() const { return reinterpret_cast<T*>(memory_.get()); }
  Span<T> span() const { return {data(), size_}; }

 private:
  std::shared_ptr<std::byte> memory_;
  int64_t size_;
};

}  // namespace sparsefluid
