// Called without storage, a CUB algorithm only says how much it needs.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/cuda/sort_scan.cuh"

namespace sparsefluid::kernels::cuda {

void SortPairs(const uint64_t* keys, const uint64_t* values, int64_t count, int bits,
               uint64_t* sorted_keys, uint64_t* sorted_values) {
  if (count == 0) return;
  size_t bytes = 0;
  const auto sort = [&](void* storage) {
    gpu::Check(
        cub::DeviceRadixSort::SortPairs(storage, bytes, keys, sorted_keys, values, sorted_values,
                                        count, 0, std::max(bits, 1), CurrentStream()),
        "to sort");
  };
  sort(nullptr);
  sort(DeviceScratch<std::byte>(static_cast<int64_t>(bytes)).data());
}

void ExclusiveSum(const int64_t* values, int64_t count, int64_t* sums, Span<std::byte> storage) {
  auto bytes = static_cast<size_t>(storage.size);
  gpu::Check(
      cub::DeviceScan::ExclusiveSum(storage.data, bytes, values, sums, count, CurrentStream()),
      "to scan");
}

int64_t ScanStorageBytes(int64_t count) {
  size_t bytes = 0;
  gpu::Check(cub::DeviceScan::ExclusiveSum(nullptr, bytes, static_cast<const int64_t*>(nullptr),
                                           static_cast<int64_t*>(nullptr), count),
             "to plan a scan");
  return static_cast<int64_t>(bytes);
}

}  // namespace sparsefluid::kernels::cuda
