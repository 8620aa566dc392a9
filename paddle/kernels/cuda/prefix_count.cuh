// Numbers the positions that pass a test, in order.
#pragma once

#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/cuda/sort_scan.cuh"

namespace sparsefluid::kernels::cuda {

class PrefixCount {
 public:
  // Allocates everything up front, so that Of() cannot run out of memory.
  explicit PrefixCount(int64_t count)
      : count_(count),
        memory_(DeviceScratch<int64_t>(2 * (count + 1))),
        scan_storage_(DeviceScratch<std::byte>(ScanStorageBytes<StoredTerms>(count + 1))) {}

  // Entry i counts the chosen positions before i, and one more entry counts them all. So position
  // i is chosen if entries i and i + 1 differ.
  template <class Test>
  const int64_t* Of(Test chosen) {
    const int64_t count = count_;
    int64_t* const marks = memory_.data();
    int64_t* const ranks = marks + count + 1;
    Launch(count + 1, [=] SPARSEFLUID_DEVICE(int64_t i) { marks[i] = i < count && chosen(i); });
    ExclusiveSum(StoredTerms{marks}, count + 1, ranks, scan_storage_.span());
    return ranks;
  }

 private:
  int64_t count_;
  Scratch<int64_t> memory_;
  Scratch<std::byte> scan_storage_;
};

}  // namespace sparsefluid::kernels::cuda
