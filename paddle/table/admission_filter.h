// Counts, in fixed memory, the occurrences of keys that have no row yet.
//
// A key's hash picks a bucket of eight. A ninth key pushes out the one seen longest ago, whose
// count then starts again. A partition's keys share no bucket with another's.
#pragma once

#include "paddle/tensor/index_lists.h"

namespace sparsefluid {

class AdmissionFilter {
 public:
  static constexpr int64_t kLeastKeys = kernels::AdmissionBucket::kEntries << kPartitionBits;
  static constexpr int64_t kMostKeys = int64_t{1} << 34;

  // Room for `most_keys`, a power of two within those limits.
  AdmissionFilter(Place place, int64_t most_keys);
  AdmissionFilter CopyTo(Place place) const;

  // Counts each of `keys` in turn, once or if `times` is defined that often. Returns those that
  // reach `min_count`, and forgets them.
  Tensor Admit(const Tensor& keys, const Tensor& times, int64_t min_count);

  int bucket_bits() const { return bits_; }
  RawRows buckets() const;
  int64_t bytes() const { return buckets().rows * (buckets().width + 1); }

  // The numbers of the buckets of [begin, end) that changed since MarkSaved, or that hold a key.
  Tensor Changed(int64_t begin, int64_t end) const;
  Tensor Occupied(int64_t begin, int64_t end) const;
  void MarkSaved();
  void Clear();
  // Clears all other partitions.
  void KeepPartitions(int64_t begin, int64_t end);

 private:
  Place place_;
  int bits_;
  Scratch<kernels::AdmissionBucket> buckets_;
  Scratch<kernels::Change> changes_;
};

}  // namespace sparsefluid
