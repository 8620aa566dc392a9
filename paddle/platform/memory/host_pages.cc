#include "paddle/platform/memory/host_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "paddle/base/views.h"

namespace sparsefluid {
namespace {

// Addresses that start on a huge page, cut out of a longer mapping.
std::byte* TryMapAligned(int64_t bytes, int protection) {
  bytes = RoundUp(bytes, getpagesize());
  void* mapped =
      mmap(nullptr, bytes + kHugePageBytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<intptr_t>(mapped);
  const int64_t lead = RoundUp(address, kHugePageBytes) - address;
  std::byte* start = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + bytes, kHugePageBytes - lead);
  return start;
}

}  // namespace

std::byte* TryMapPages(int64_t bytes) {
  std::byte* data = TryMapAligned(bytes, PROT_READ | PROT_WRITE);
  if (data != nullptr) madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

std::byte* TryGrowPages(std::byte* data, int64_t bytes, int64_t new_bytes) {
  // Left to choose, the kernel may pick an address that splits every huge page.
  std::byte* target = TryMapAligned(new_bytes, PROT_NONE);
  if (target == nullptr) return nullptr;
  if (mremap(data, bytes, new_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, target) != MAP_FAILED) {
    return target;
  }
  munmap(target, new_bytes);
  return nullptr;
}

void DiscardPages(std::byte* data, int64_t bytes) { madvise(data, bytes, MADV_DONTNEED); }

void UnmapPages(std::byte* data, int64_t bytes) { munmap(data, bytes); }

}  // namespace sparsefluid
