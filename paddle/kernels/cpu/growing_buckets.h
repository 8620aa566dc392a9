// The memory of the CPU's index. When it fills, its keys move to larger buckets a few at a time,
// in step with the keys that are added, so that no one call pays for them all.
#pragma once

#include <memory>

#include "paddle/kernels/cpu/buckets.h"
#include "paddle/platform/memory/growing_memory.h"

namespace sparsefluid::kernels::cpu {

class GrowingBuckets {
 public:
  GrowingBuckets();

  // Valid until the next call of Reserve or Clear.
  const SplitBuckets& buckets() const { return buckets_; }
  int64_t bytes() const;

  // Makes room for `count` keys in all. Throws, with nothing lost, if memory runs out.
  void Reserve(int64_t count);
  void Clear();

 private:
  void MoveKeysFor(int64_t count);
  void FinishGrowing();

  SplitBuckets buckets_;
  std::unique_ptr<GrowingMemory> old_memory_, grown_memory_;
};

}  // namespace sparsefluid::kernels::cpu
