// Called without storage, a CUB algorithm only says how much it needs.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/cuda/sort_scan.cuh"

namespace sparsefluid::kernels::cuda {
namespace {

template <class Terms>
void Scan(Terms terms, int64_t count, int64_t* sums, void* storage, size_t& bytes) {
  const auto each =
      thrust::make_transform_iterator(thrust::make_counting_iterator(int64_t{0}), terms);
  gpu::Check(cub::DeviceScan::ExclusiveSum(storage, bytes, each, sums, count, CurrentStream()),
             "to scan");
}

}  // namespace

template <class Key, class Value>
void SortPairs(const Key* keys, const Value* values, int64_t count, int bits, Key* sorted_keys,
               Value* sorted_values) {
  if (count == 0) return;
  size_t bytes = 0;
  const auto sort = [&](void* storage) {
    // The values are distinct positions, so `count` fits their type. CUB's offsets then take it.
    gpu::Check(cub::DeviceRadixSort::SortPairs(storage, bytes, keys, sorted_keys, values,
                                               sorted_values, static_cast<Value>(count), 0,
                                               std::max(bits, 1), CurrentStream()),
               "to sort");
  };
  sort(nullptr);
  sort(DeviceScratch<std::byte>(static_cast<int64_t>(bytes)).data());
}

template <class Terms>
void ExclusiveSum(Terms terms, int64_t count, int64_t* sums, Span<std::byte> storage) {
  auto bytes = static_cast<size_t>(storage.size);
  Scan(terms, count, sums, storage.data, bytes);
}

template <class Terms>
int64_t ScanStorageBytes(int64_t count) {
  size_t bytes = 0;
  Scan(Terms{}, count, nullptr, nullptr, bytes);
  return static_cast<int64_t>(bytes);
}

template void SortPairs(const uint32_t*, const uint32_t*, int64_t, int, uint32_t*, uint32_t*);
template void SortPairs(const uint64_t*, const uint32_t*, int64_t, int, uint64_t*, uint32_t*);
template void SortPairs(const uint64_t*, const uint64_t*, int64_t, int, uint64_t*, uint64_t*);
template void ExclusiveSum(StoredTerms, int64_t, int64_t*, Span<std::byte>);
template void ExclusiveSum(WonClaims, int64_t, int64_t*, Span<std::byte>);
template int64_t ScanStorageBytes<StoredTerms>(int64_t);
template int64_t ScanStorageBytes<WonClaims>(int64_t);

}  // namespace sparsefluid::kernels::cuda
