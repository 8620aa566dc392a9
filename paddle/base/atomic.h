// Relaxed integer atomics that host and device code share. Each returns the value it found.
#pragma once

#include <cstdint>
#include <type_traits>

#include "paddle/base/host_device.h"

namespace sparsefluid {

SPARSEFLUID_HOST_DEVICE inline uint64_t AtomicCompareAndSwap(uint64_t& word, uint64_t expected,
                                                             uint64_t desired) {
#ifdef __CUDA_ARCH__
  return atomicCAS(reinterpret_cast<unsigned long long*>(&word), expected, desired);
#else
  __atomic_compare_exchange_n(&word, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

template <class Word>
SPARSEFLUID_HOST_DEVICE Word AtomicAdd(Word& word, std::type_identity_t<Word> value) {
  static_assert(std::is_integral_v<Word> && sizeof(Word) == 8);
#ifdef __CUDA_ARCH__
  return atomicAdd(reinterpret_cast<unsigned long long*>(&word), value);
#else
  return __atomic_fetch_add(&word, value, __ATOMIC_RELAXED);
#endif
}

SPARSEFLUID_HOST_DEVICE inline uint64_t AtomicMin(uint64_t& word, uint64_t value) {
#ifdef __CUDA_ARCH__
  return atomicMin(reinterpret_cast<unsigned long long*>(&word), value);
#else
  uint64_t found = __atomic_load_n(&word, __ATOMIC_RELAXED);
  while (value < found && !__atomic_compare_exchange_n(&word, &found, value, true, __ATOMIC_RELAXED,
                                                       __ATOMIC_RELAXED)) {
  }
  return found;
#endif
}

}  // namespace sparsefluid
