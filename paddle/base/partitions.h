// Every key belongs to one of a fixed number of partitions, by which stored tables are laid out.
// docs/formats.md fixes the hash.
#pragma once

#include "paddle/base/random.h"

namespace sparsefluid {

inline constexpr int kPartitionBits = 10;
inline constexpr int kPartitions = 1 << kPartitionBits;

// A bijection. It is unrelated to the index's hash, or one partition's keys would collide there.
SPARSEFLUID_HOST_DEVICE constexpr uint64_t PartitionHash(int64_t key) {
  return Mix(static_cast<uint64_t>(key) + 0x9E3779B97F4A7C15);
}

constexpr int PartitionOf(int64_t key) {
  return static_cast<int>(PartitionHash(key) >> (64 - kPartitionBits));
}

}  // namespace sparsefluid
