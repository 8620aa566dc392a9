#include "tests/emulated_cuda/device_memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "paddle/base/error.h"
#include "paddle/base/views.h"

namespace sparsefluid::emulated {
namespace {

constexpr int64_t kDeviceBytes = int64_t{32} << 30;
constexpr int64_t kAlignment = 256;
constexpr int64_t kHugePage = 2 << 20;

struct Arena {
  std::mutex mutex;
  std::byte* start = Map();
  int64_t used = 0;
  std::multimap<int64_t, std::byte*> free_by_size;

  // Huge pages keep it cheap to change the protection around every kernel.
  static std::byte* Map() {
    void* mapped = mmap(nullptr, kDeviceBytes + kHugePage, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    Require(mapped != MAP_FAILED, "cannot reserve addresses for the emulated GPU");
    madvise(mapped, kDeviceBytes + kHugePage, MADV_HUGEPAGE);
    const auto address = reinterpret_cast<intptr_t>(mapped);
    return static_cast<std::byte*>(mapped) + (RoundUp(address, kHugePage) - address);
  }
};

Arena& TheArena() {
  static auto* const arena = new Arena;
  return *arena;
}

// With a gap after it, which the address sanitizer watches.
int64_t Footprint(int64_t bytes) { return RoundUp(bytes, kAlignment) + kAlignment; }

}  // namespace

DeviceAccess::DeviceAccess() : lock_(TheArena().mutex) {
  mprotect(TheArena().start, kDeviceBytes, PROT_READ | PROT_WRITE);
}

DeviceAccess::~DeviceAccess() { mprotect(TheArena().start, kDeviceBytes, PROT_NONE); }

std::byte* AllocateOnDevice(int64_t bytes) {
  const DeviceAccess access;
  Arena& arena = TheArena();
  std::byte* data = arena.start + arena.used;
  if (const auto reusable = arena.free_by_size.extract(Footprint(bytes))) {
    data = reusable.mapped();
  } else if (arena.used + Footprint(bytes) <= kDeviceBytes) {
    arena.used += Footprint(bytes);
  } else {
    return nullptr;
  }
  ASAN_POISON_MEMORY_REGION(data, Footprint(bytes));
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  std::memset(data, 0x7F, std::min(bytes, int64_t{64} << 20));
  return data;
}

void FreeOnDevice(std::byte* data, int64_t bytes) {
  const std::lock_guard lock(TheArena().mutex);
  const auto address = reinterpret_cast<intptr_t>(data);
  const int64_t lead = RoundUp(address, kHugePage) - address;
  if (bytes > lead) madvise(data + lead, (bytes - lead) / kHugePage * kHugePage, MADV_DONTNEED);
  ASAN_POISON_MEMORY_REGION(data, bytes);
  TheArena().free_by_size.emplace(Footprint(bytes), data);
}

bool IsOnDevice(const void* address) {
  return address >= TheArena().start && address < TheArena().start + kDeviceBytes;
}

}  // namespace sparsefluid::emulated
