// Host memory that is handed out in order and taken back all at once, so that a small run needs
// neither the heap nor a lock.
//
// While a thread uses an arena, all that it gets from Allocate for the CPU is in that arena, and
// its ParallelFor loops stay on it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace sparsefluid {

// For one thread at a time.
class Arena {
 public:
  // Makes an arena, or none, the calling thread's for as long as it lives.
  class Use {
   public:
    explicit Use(Arena* arena);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    Arena* outer_;
  };

  // The calling thread's, or null.
  static Arena* Current();

  // Returns uninitialized memory, aligned to a cache line. Its address is valid as long as the
  // arena is, but after a Reset it is handed out again.
  std::byte* Take(int64_t bytes);
  // Takes the memory back if it was the last to be handed out.
  void GiveBack(std::byte* memory, int64_t bytes);
  void Reset() { block_ = used_ = 0; }
  int64_t capacity() const { return capacity_; }

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    int64_t bytes;
  };

  std::vector<Block> blocks_;
  int64_t block_ = 0, used_ = 0;  // Where the next memory starts.
  int64_t capacity_ = 0;
};

template <class T>
struct ArenaAllocator {
  using value_type = T;

  ArenaAllocator() = default;
  template <class U>
  ArenaAllocator(const ArenaAllocator<U>& other) : arena(other.arena) {}

  T* allocate(size_t count) {
    if (arena == nullptr) return std::allocator<T>().allocate(count);
    return reinterpret_cast<T*>(arena->Take(count * sizeof(T)));
  }
  void deallocate(T* items, size_t count) {
    if (arena == nullptr) std::allocator<T>().deallocate(items, count);
  }
  bool operator==(const ArenaAllocator&) const = default;

  Arena* arena = Arena::Current();
};

// A kernel's local list, which is in its thread's arena if there is one.
template <class T>
using LocalList = std::vector<T, ArenaAllocator<T>>;

}  // namespace sparsefluid
