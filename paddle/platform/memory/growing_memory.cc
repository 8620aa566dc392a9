#include "paddle/platform/memory/growing_memory.h"

#include "paddle/base/error.h"
#include "paddle/platform/gpu.h"
#include "paddle/platform/memory/allocator.h"
#include "paddle/platform/memory/host_pages.h"
#include "paddle/platform/memory/memory_budget.h"

namespace sparsefluid {
namespace {

// A table that can grow no more leaves this much, so that it can still be trained, read and saved.
constexpr int64_t kMarginOfTables = 128 << 20;

class HostMemory final : public GrowingMemory {
 public:
  HostMemory() = default;
  HostMemory(const HostMemory&) = delete;
  HostMemory& operator=(const HostMemory&) = delete;
  ~HostMemory() override {
    if (data_ == nullptr) return;
    ForgetReserved(data_);
    UnmapPages(data_, bytes_);
  }

  void Grow(int64_t bytes) override {
    if (bytes <= bytes_) return;
    // A small table stays on small pages, since a model may have hundreds.
    bytes = RoundUp(bytes, bytes < kHugePageBytes / 4 ? 64 << 10 : kHugePageBytes);
    // The margin is not for scratch tables, which are small, and which editing and saving need.
    if (!CanFill(bytes - bytes_, bytes > 4 * kHugePageBytes ? kMarginOfTables : 0)) {
      FailAs(ErrorKind::kOutOfMemory, "out of memory while growing a table to ", bytes,
             " bytes: the host, or the container's limit, has too little left");
    }
    std::byte* grown = data_ == nullptr ? TryMapPages(bytes) : TryGrowPages(data_, bytes_, bytes);
    if (grown == nullptr) {
      FailAs(ErrorKind::kOutOfMemory, "out of memory while growing a table to ", bytes, " bytes");
    }
    NoteReserved(data_, grown, bytes);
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
