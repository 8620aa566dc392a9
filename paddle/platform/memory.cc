#include "paddle/platform/memory.h"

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
#include <tuple>
#include <vector>

#include "paddle/base/error.h"
#include "paddle/platform/flags.h"
#include "paddle/platform/gpu.h"
#include "paddle/platform/host_pages.h"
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
  if (bytes >= kHugePageBytes) return TryMapPages(bytes);
  return static_cast<std::byte*>(::operator new(bytes, kCacheLine, std::nothrow));
}

void ReturnToSystem(const Block& block) {
  if (!block.place.is_cpu()) {
    gpu::Free(block.data, block.bytes);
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
    static BlockCache* const cache = [] {
      const auto unlock = [] { Get().mutex_.unlock(); };
      pthread_atfork([] { Get().mutex_.lock(); }, unlock, unlock);
      return new BlockCache;
    }();
    return *cache;
  }

  Block Take(Place place, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    Block block{place, bytes, nullptr, place.is_cpu() ? nullptr : CurrentStream()};
    std::vector<Block>& shelf = ShelfFor(block);
    if (!shelf.empty()) {
      const Block latest = shelf.back();  // The likeliest to be in the processor's cache.
      shelf.pop_back();
      kept_bytes_ -= bytes;
      return latest;
    }
    block.data = TrySystem(place, bytes);
    if (block.data == nullptr) {
      Empty();
      block.data = TrySystem(place, bytes);
    }
    Require(block.data != nullptr, "out of memory on ", place, ", asking for ", bytes, " bytes");
    return block;
  }

  void Keep(const Block& block) {
    if (block.bytes > flags::cache_bytes()) return ReturnToSystem(block);
    const std::lock_guard lock(mutex_);
    if (kept_bytes_ + block.bytes > flags::cache_bytes()) Empty();
    ShelfFor(block).push_back(block);
    kept_bytes_ += block.bytes;
  }

  void Release() {
    const std::lock_guard lock(mutex_);
    Empty();
  }

 private:
  std::vector<Block>& ShelfFor(const Block& like) {
    return shelves_[{like.bytes, like.place.kind, like.place.index, like.stream}];
  }

  void Empty() {
    for (const auto& shelf : shelves_) {
      std::for_each(shelf.second.begin(), shelf.second.end(), ReturnToSystem);
    }
    shelves_.clear();
    kept_bytes_ = 0;
  }

  std::mutex mutex_;
  std::map<std::tuple<int64_t, DeviceKind, int, Stream>, std::vector<Block>> shelves_;
  int64_t kept_bytes_ = 0;
};

std::shared_ptr<std::byte> AllocateFromCache(Place place, int64_t bytes) {
  const Block block = BlockCache::Get().Take(place, SizeClassOf(bytes));
  return {block.data, [block](std::byte* /*data*/) { BlockCache::Get().Keep(block); }};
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

}  // namespace

std::shared_ptr<std::byte> Allocate(Place place, int64_t bytes) {
  Require(bytes >= 0 && bytes <= kLargestAllocation, "cannot allocate ", bytes, " bytes");
  bytes_handed_out.fetch_add(bytes, std::memory_order_relaxed);
  return flags::check_memory() ? AllocateWithGuards(place, bytes) : AllocateFromCache(place, bytes);
}

void CopyBytes(Place to_place, void* to, Place from_place, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  if (!to_place.is_cpu() || !from_place.is_cpu()) {
    const PlaceGuard guard(from_place.is_cpu() ? to_place : from_place);
    return gpu::Copy(to, from, bytes);
  }
  ParallelFor(bytes, kHugePageBytes, [&](int64_t begin, int64_t end) {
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
  ParallelFor(bytes, kHugePageBytes, [&](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(data) + begin, value, end - begin);
  });
}

void ReleaseCachedMemory() { BlockCache::Get().Release(); }

MemoryCounts CountsSoFar() { return {bytes_handed_out, system_allocations, overruns}; }

}  // namespace sparsefluid
