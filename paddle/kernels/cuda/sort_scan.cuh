// The two algorithms taken from CUB, behind plain functions: CUB is slow to compile, and the
// tests' emulation replaces them. Both are queued, and inputs must not overlap outputs.
#pragma once

#include "paddle/base/views.h"

namespace sparsefluid::kernels::cuda {

// A stable sort by the low `bits` of the keys.
void SortPairs(const uint64_t* keys, const uint64_t* values, int64_t count, int bits,
               uint64_t* sorted_keys, uint64_t* sorted_values);

// sums[i] is the total of the values before i.
void ExclusiveSum(const int64_t* values, int64_t count, int64_t* sums, Span<std::byte> storage);
int64_t ScanStorageBytes(int64_t count);

}  // namespace sparsefluid::kernels::cuda
