#include "paddle/platform/memory/allocator.h"

#include <glog/logging.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "paddle/base/error.h"
#include "paddle/platform/flags.h"
#include "paddle/platform/gpu.h"
#include "paddle/platform/memory/host_pages.h"
#include "paddle/platform/memory/memory_budget.h"
#include "paddle/platform/parallel.h"
#include "paddle/platform/stream.h"

namespace sparsefluid {
namespace {

constexpr std::align_val_t kCacheLine{64};
constexpr int64_t kLargestAllocation = int64_t{1} << 48;

std::atomic<int64_t> bytes_handed_out = 0;
std::atomic<int64_t> system_allocations = 0;
std::atomic<int64_t> overruns = 0;

struct Block {
  Place place;
  int64_t bytes;
  std::byte* data;
  Stream stream;  // Work queued there may still use it, so only that stream can have it again.
};

std::byte* TrySystem(Place place, int64_t bytes) {
  ++system_allocations;
  if (!place.is_cpu()) {
    const PlaceGuard guard(place);
    return gpu::TryAllocate(bytes);
  }
  if (bytes >= kHugePageBytes) return CanFill(bytes, 0) ? TryMapPages(bytes) : nullptr;
  return static_cast<std::byte*>(::operator new(bytes, kCacheLine, std::nothrow));
}

void ReturnToSystem(const Block& block) {
  if (!block.place.is_cpu()) {
    ReleaseOn(block.place, [&] { gpu::Free(block.data, block.bytes); });
  } else if (block.bytes >= kHugePageBytes) {
    UnmapPages(block.data, block.bytes);
  } else {
    ::operator delete(block.data, kCacheLine);
  }
}

// Batches vary in size, and only blocks of equal size can stand in for each other.
int64_t SizeClassOf(int64_t bytes) {
  if (flags::cache_bytes() == 0) return std::max<int64_t>(bytes, 1);
  const auto quarter = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 4);
  return RoundUp(std::max<int64_t>(bytes, 1), std::clamp<int64_t>(quarter, 256, 64 << 20));
}

class BlockCache {
 public:
  // Never destroyed, since tensors may outlive static objects.
  static BlockCache& Get() {
    static BlockCache* const cache = new BlockCache;
    return *cache;
  }

  static int LockAroundForks() noexcept {
    const auto unlock = [] { Get().mutex_.unlock(); };
    return pthread_atfork([] { Get().mutex_.lock(); }, unlock, unlock);
  }

  Block Take(Place place, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    Block block{place, bytes, nullptr, StreamOn(place)};
    Pool& pool = PoolOf(place);
    std::vector<Block>& free = pool.free_lists[{bytes, block.stream}];
    if (!free.empty()) {
      const Block latest = free.back();  // The likeliest to be in the processor's cache.
      free.pop_back();
      pool.bytes -= bytes;
      return latest;
    }
    block.data = TrySystem(place, bytes);
    if (block.data == nullptr) {
      pool.Empty();
      block.data = TrySystem(place, bytes);
    }
    if (block.data == nullptr) {
      FailAs(ErrorKind::kOutOfMemory, "out of memory on ", place, ", asking for ", bytes, " bytes");
    }
    return block;
  }

  void Keep(const Block& block) {
    if (block.bytes > flags::cache_bytes()) return ReturnToSystem(block);
    const std::lock_guard lock(mutex_);
    Pool& pool = PoolOf(block.place);
    if (pool.bytes + block.bytes > flags::cache_bytes()) pool.Empty();
    pool.free_lists[{block.bytes, block.stream}].push_back(block);
    pool.bytes += block.bytes;
  }

  void Release() {
    const std::lock_guard lock(mutex_);
    for (auto& [place, pool] : pools_) pool.Empty();
  }

 private:
  // The blocks of one place, which have the flag's limit to themselves.
  struct Pool {
    std::map<std::pair<int64_t, Stream>, std::vector<Block>> free_lists;
    int64_t bytes = 0;

    void Empty() {
      for (const auto& [size_and_stream, free] : free_lists) {
        std::for_each(free.begin(), free.end(), ReturnToSystem);
      }
      *this = {};
    }
  };

  Pool& PoolOf(Place place) { return pools_[{place.kind, place.index}]; }

  std::mutex mutex_;
  std::map<std::pair<DeviceKind, int>, Pool> pools_;
};

// On loading, since a fork runs its earliest handler last: the threads that the ForkBarrier waits
// for need the cache.
[[maybe_unused]] const int locks_around_forks = BlockCache::LockAroundForks();

std::shared_ptr<std::byte> AllocateFromCache(Place place, int64_t bytes) {
  const Block block = BlockCache::Get().Take(place, SizeClassOf(bytes));
  return {block.data, [block](std::byte* /*data*/) { BlockCache::Get().Keep(block); }};
}

// The C library keeps blocks this small for each thread, so they need neither the cache's lock nor
// a second allocation for their count of owners.
constexpr int64_t kMostSmallBytes = 896;

std::shared_ptr<std::byte> AllocateSmall(int64_t bytes) {
  auto room = static_cast<size_t>(bytes) + static_cast<size_t>(kCacheLine);
  auto whole = std::make_shared_for_overwrite<std::byte[]>(room);
  void* start = whole.get();
  std::align(static_cast<size_t>(kCacheLine), bytes, start, room);
  return {std::move(whole), static_cast<std::byte*>(start)};
}

constexpr int64_t kGuardBytes = 256;
constexpr uint8_t kNanByte = 0xFF;

void CheckGuard(Place place, const std::byte* start) {
  using Guard = std::array<uint8_t, kGuardBytes>;
  const Guard guard = ReadBack(place, reinterpret_cast<const Guard*>(start));
  if (std::count(guard.begin(), guard.end(), kNanByte) == kGuardBytes) return;
  ++overruns;
  LOG(ERROR) << "a kernel wrote outside its buffer on " << ToString(place);
}

std::shared_ptr<std::byte> AllocateWithGuards(Place place, int64_t bytes) {
  const std::shared_ptr<std::byte> whole = AllocateFromCache(place, bytes + 2 * kGuardBytes);
  SetBytes(place, whole.get(), kNanByte, bytes + 2 * kGuardBytes);
  return {whole.get() + kGuardBytes, [=](std::byte* data) {
            try {
              CheckGuard(place, whole.get());
              CheckGuard(place, data + bytes);
            } catch (const Error& error) {
              LOG(WARNING) << error.what();
            }
          }};
}

// A large block is cut at huge pages. It is likely to be new, and two threads that fault on one
// page would both clear it.
int64_t PieceOf(int64_t bytes) {
  return bytes < 8 * kHugePageBytes ? 2 * PieceFor(1) : kHugePageBytes;
}

}  // namespace

std::shared_ptr<std::byte> Allocate(Place place, int64_t bytes) {
  Require(bytes >= 0 && bytes <= kLargestAllocation, "cannot allocate ", bytes, " bytes");
  if (Arena* const arena = Arena::Current(); arena != nullptr && place.is_cpu()) {
    return {std::shared_ptr<void>(), arena->Take(bytes)};  // With no owner, it counts no copies.
  }
  bytes_handed_out.fetch_add(bytes, std::memory_order_relaxed);
  if (flags::check_memory()) return AllocateWithGuards(place, bytes);
  const bool is_small = bytes <= kMostSmallBytes && place.is_cpu() && flags::cache_bytes() > 0;
  return is_small ? AllocateSmall(bytes) : AllocateFromCache(place, bytes);
}

void CopyBytes(Place to_place, void* to, Place from_place, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  if (!to_place.is_cpu() || !from_place.is_cpu()) {
    const PlaceGuard guard(from_place.is_cpu() ? to_place : from_place);
    const bool crosses_gpus = !to_place.is_cpu() && !from_place.is_cpu() && to_place != from_place;
    return crosses_gpus ? gpu::CopyToDevice(to_place.index, to, from, bytes)
                        : gpu::Copy(to, from, bytes);
  }
  ParallelFor(bytes, PieceOf(bytes), [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin,
                end - begin);
  });
}

void SetBytes(Place place, void* data, int value, int64_t bytes) {
  if (bytes == 0) return;
  if (!place.is_cpu()) {
    const PlaceGuard guard(place);
    return gpu::SetBytes(data, value, bytes);
  }
  ParallelFor(bytes, PieceOf(bytes), [&](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(data) + begin, value, end - begin);
  });
}

void ReleaseCachedMemory() { BlockCache::Get().Release(); }

MemoryCounts CountsSoFar() { return {bytes_handed_out, system_allocations, overruns}; }

}  // namespace sparsefluid
