#include "paddle/platform/memory/growing_memory.h"

#include "paddle/base/error.h"
#include "paddle/platform/gpu.h"
#include "paddle/platform/memory/allocator.h"
#include "paddle/platform/memory/host_pages.h"

namespace sparsefluid {
namespace {

class HostMemory final : public GrowingMemory {
 public:
  HostMemory() = default;
  HostMemory(const HostMemory&) = delete;
  HostMemory& operator=(const HostMemory&) = delete;
  ~HostMemory() override {
    if (data_ != nullptr) UnmapPages(data_, bytes_);
  }

  void Grow(int64_t bytes) override {
    if (bytes <= bytes_) return;
    // A small table stays on small pages, since a model may have hundreds.
    bytes = RoundUp(bytes, bytes < kHugePageBytes / 4 ? 64 << 10 : kHugePageBytes);
    std::byte* grown = data_ == nullptr ? TryMapPages(bytes) : TryGrowPages(data_, bytes_, bytes);
    Require(grown != nullptr, "out of memory while growing a table to ", bytes, " bytes");
    data_ = grown;
    bytes_ = bytes;
  }

  std::byte* data() const override { return data_; }

 private:
  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace

std::unique_ptr<GrowingMemory> GrowingMemory::On(Place place) {
  if (place.is_cpu()) return std::make_unique<HostMemory>();
  const PlaceGuard guard(place);
  return gpu::NewGrowingMemory();
}

void GrowingMemory::Reserve(int64_t bytes) {
  try {
    Grow(bytes);
  } catch (const Error&) {
    ReleaseCachedMemory();
    Grow(bytes);
  }
}

}  // namespace sparsefluid
