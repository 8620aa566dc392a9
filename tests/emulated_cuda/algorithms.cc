// Launch, sort and scan on the host. SPARSEFLUID_THREAD_ORDER, read at each launch, seeds the order
// in which a kernel's threads run.
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "paddle/base/error.h"
#include "paddle/base/random.h"
#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/cuda/sort_scan.cuh"
#include "tests/emulated_cuda/counts.h"
#include "tests/emulated_cuda/device_memory.h"

namespace sparsefluid::kernels::cuda {

using emulated::DeviceAccess;

// Striding by a number coprime to the count visits every thread once. Odd seeds go backwards, so
// that seeds 0 and 1 disagree on the order of every pair of threads.
void Launch(int64_t count, FunctionRef<void(int64_t)> body) {
  if (count == 0) return;
  const char* setting = std::getenv("SPARSEFLUID_THREAD_ORDER");
  const uint64_t seed = setting != nullptr ? std::strtoull(setting, nullptr, 10) : 0;
  auto stride = static_cast<int64_t>(Mix(seed / 2 + 1) % count);
  while (std::gcd(stride, count) != 1) ++stride;
  auto thread = static_cast<int64_t>(Mix(seed / 2 + 2) % count);
  if (seed % 2 == 1) {
    stride = count - stride;
    thread = (thread + stride) % count;
  }
  ++emulated::counts.launches;
  const DeviceAccess access;
  for (int64_t done = 0; done < count; ++done, thread = (thread + stride) % count) body(thread);
}

template <class Key, class Value>
void SortPairs(const Key* keys, const Value* values, int64_t count, int bits, Key* sorted_keys,
               Value* sorted_values) {
  ++emulated::counts.launches;
  const DeviceAccess access;
  const uint64_t mask = ~uint64_t{0} >> (64 - std::max(bits, 1));
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return (keys[a] & mask) < (keys[b] & mask); });
  for (int64_t i = 0; i < count; ++i) {
    sorted_keys[i] = keys[order[i]];
    sorted_values[i] = values[order[i]];
  }
}

template <class Terms>
int64_t ScanStorageBytes(int64_t count) {
  return CeilDiv(count, 64);
}

template <class Terms>
void ExclusiveSum(Terms terms, int64_t count, int64_t* sums, Span<std::byte> storage) {
  Require(storage.size >= ScanStorageBytes<Terms>(count), "the scan's storage is too small");
  ++emulated::counts.launches;
  const DeviceAccess access;
  for (int64_t i = 0, total = 0; i < count; total += terms(i++)) sums[i] = total;
}

template void SortPairs(const uint32_t*, const uint32_t*, int64_t, int, uint32_t*, uint32_t*);
template void SortPairs(const uint64_t*, const uint32_t*, int64_t, int, uint64_t*, uint32_t*);
template void SortPairs(const uint64_t*, const uint64_t*, int64_t, int, uint64_t*, uint64_t*);
template void ExclusiveSum(StoredTerms, int64_t, int64_t*, Span<std::byte>);
template void ExclusiveSum(WonClaims, int64_t, int64_t*, Span<std::byte>);
template int64_t ScanStorageBytes<StoredTerms>(int64_t);
template int64_t ScanStorageBytes<WonClaims>(int64_t);

}  // namespace sparsefluid::kernels::cuda
