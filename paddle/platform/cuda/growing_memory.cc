// Device memory that grows by mapping more pages.
#include <cuda.h>

#include "paddle/base/error.h"
#include "paddle/platform/cuda/check.h"
#include "paddle/platform/gpu.h"

namespace sparsefluid::gpu {
namespace {

struct Driver {
  decltype(&cuMemGetAllocationGranularity) granularity =
      LoadFromDriver<decltype(cuMemGetAllocationGranularity)>("cuMemGetAllocationGranularity");
  decltype(&cuMemAddressReserve) reserve =
      LoadFromDriver<decltype(cuMemAddressReserve)>("cuMemAddressReserve");
  decltype(&cuMemAddressFree) unreserve =
      LoadFromDriver<decltype(cuMemAddressFree)>("cuMemAddressFree");
  decltype(&cuMemCreate) create = LoadFromDriver<decltype(cuMemCreate)>("cuMemCreate");
  decltype(&cuMemRelease) release = LoadFromDriver<decltype(cuMemRelease)>("cuMemRelease");
  decltype(&cuMemMap) map = LoadFromDriver<decltype(cuMemMap)>("cuMemMap");
  decltype(&cuMemUnmap) unmap = LoadFromDriver<decltype(cuMemUnmap)>("cuMemUnmap");
  decltype(&cuMemSetAccess) set_access = LoadFromDriver<decltype(cuMemSetAccess)>("cuMemSetAccess");
};

const Driver& TheDriver() {
  static const Driver driver;
  return driver;
}

void CheckDriver(CUresult status) {
  Require(status != CUDA_ERROR_OUT_OF_MEMORY, "out of GPU memory while growing a table");
  Require(status == CUDA_SUCCESS, "the CUDA driver failed to map memory, with status ",
          static_cast<int>(status));
}

// Physical pages, which can be mapped at any address.
struct Pages {
  Pages(int64_t size, const CUmemAllocationProp& properties) : bytes(size) {
    CheckDriver(TheDriver().create(&handle, bytes, &properties, 0));
  }
  ~Pages() { TheDriver().release(handle); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  CUmemGenericAllocationHandle handle{};
  int64_t bytes;
};

// Reserved addresses, mapped from the start onwards.
class AddressRange {
 public:
  explicit AddressRange(int64_t bytes) : reserved_(bytes) {
    CheckDriver(TheDriver().reserve(&start_, bytes, 0, 0, 0));
  }
  ~AddressRange() {
    while (!mappings_.empty()) UnmapLast();
    TheDriver().unreserve(start_, reserved_);
  }
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;

  void Append(const Pages& pages, CUmemLocation device) {
    const CUdeviceptr at = start_ + mapped_;
    CheckDriver(TheDriver().map(at, pages.bytes, 0, pages.handle, 0));
    mappings_.push_back(pages.bytes);
    mapped_ += pages.bytes;
    const CUmemAccessDesc access{device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const CUresult status = TheDriver().set_access(at, pages.bytes, &access, 1);
    if (status != CUDA_SUCCESS) UnmapLast();
    CheckDriver(status);
  }

  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  std::byte* data() const { return reinterpret_cast<std::byte*>(start_); }
  int64_t reserved() const { return reserved_; }
  int64_t mapped() const { return mapped_; }

 private:
  void UnmapLast() {
    mapped_ -= mappings_.back();
    TheDriver().unmap(start_ + mapped_, mappings_.back());
    mappings_.pop_back();
  }

  CUdeviceptr start_{};
  int64_t reserved_;
  int64_t mapped_ = 0;
  std::vector<int64_t> mappings_;
};

class MappedMemory final : public GrowingMemory {
 public:
  MappedMemory() {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties_.location.id = CurrentDevice();
    BindContext();
    size_t granularity = 0;
    CheckDriver(
        TheDriver().granularity(&granularity, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    page_bytes_ = static_cast<int64_t>(granularity);
  }
  // Unlike cudaFree, unmapping does not wait for the kernels that use the memory.
  ~MappedMemory() override {
    ReleaseOn(place(), [&] {
      cudaDeviceSynchronize();
      range_.reset();
      pages_.clear();
    });
  }

  std::byte* data() const override { return range_ ? range_->data() : nullptr; }

  void Grow(int64_t bytes) override {
    const int64_t mapped = range_ ? range_->mapped() : 0;
    if (bytes <= mapped) return;
    // Asked for more than the device has, the driver may call it an invalid value.
    const int64_t total = FindDevices().memory_bytes.at(place().index);
    Require(total == 0 || bytes <= total, "out of GPU memory while growing a table to ", bytes,
            " bytes; ", place(), " has ", total);
    const PlaceGuard guard(place());
    BindContext();
    bytes = RoundUp(bytes, page_bytes_);
    if (!range_ || bytes > range_->reserved()) MoveToRangeOf(8 * bytes);
    auto added = std::make_unique<Pages>(bytes - mapped, properties_);
    range_->Append(*added, properties_.location);
    pages_.push_back(std::move(added));
  }

 private:
  Place place() const { return {DeviceKind::kCuda, properties_.location.id}; }
  // The driver's calls need a context, which a thread lacks until it has used the runtime.
  void BindContext() const { Check(cudaSetDevice(place().index), "to select a device"); }

  void MoveToRangeOf(int64_t bytes) {
    auto wider = std::make_unique<AddressRange>(bytes);
    for (const auto& pages : pages_) wider->Append(*pages, properties_.location);
    // Any stream may still be using the old addresses.
    if (range_) Check(cudaDeviceSynchronize(), "while running kernels");
    range_ = std::move(wider);
  }

  CUmemAllocationProp properties_{};
  int64_t page_bytes_ = 0;
  std::vector<std::unique_ptr<Pages>> pages_;
  std::unique_ptr<AddressRange> range_;
};

}  // namespace

std::unique_ptr<GrowingMemory> NewGrowingMemory() { return std::make_unique<MappedMemory>(); }

}  // namespace sparsefluid::gpu
