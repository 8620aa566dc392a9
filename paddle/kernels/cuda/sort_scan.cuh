// The two algorithms taken from CUB, behind plain functions: CUB is slow to compile, and the
// tests' emulation replaces them. Both are queued, and inputs must not overlap outputs.
#pragma once

#include "paddle/base/views.h"

namespace sparsefluid::kernels::cuda {

// A stable sort by the low `bits` of the keys. Keys and values have 32 or 64 bits, and a value is
// no wider than its key.
template <class Key, class Value>
void SortPairs(const Key* keys, const Value* values, int64_t count, int bits, Key* sorted_keys,
               Value* sorted_values);

// What can be added up: numbers in memory,
struct StoredTerms {
  const int64_t* values;

  SPARSEFLUID_HOST_DEVICE int64_t operator()(int64_t i) const { return values[i]; }
};

// or a 1 for each position that holds the cell which it has claimed.
struct WonClaims {
  Span<const int64_t> claimed;  // By position: a cell, or a negative number for none.
  const uint64_t* holders;      // By cell: a position.

  SPARSEFLUID_HOST_DEVICE int64_t operator()(int64_t i) const {
    return i < claimed.size && claimed[i] >= 0 && holders[claimed[i]] == static_cast<uint64_t>(i);
  }
};

// sums[i] is the total of the terms before i.
template <class Terms>
void ExclusiveSum(Terms terms, int64_t count, int64_t* sums, Span<std::byte> storage);
template <class Terms>
int64_t ScanStorageBytes(int64_t count);

}  // namespace sparsefluid::kernels::cuda
