// Kernels whose threads share memory. Such a kernel is a series of phases, each of which all of a
// block's threads finish before any starts the next. So the tests can run them on the host too.
#pragma once

#include <vector>

#include "paddle/kernels/cuda/launch.cuh"

namespace sparsefluid::kernels::cuda {

inline constexpr int kBlockThreads = 256;

// Adds one to a counter in shared memory, and returns what it held.
SPARSEFLUID_DEVICE inline unsigned TakeNumber(unsigned& counter) {
#ifdef __CUDACC__
  return atomicAdd(&counter, 1U);
#else
  return counter++;
#endif
}

// LaunchBlocks queues kernel(i, block) for every i in [0, count). The kernel names two types: a
// block has one `Shared`, uninitialized, and each of its threads an `Own`, which starts as zeros.
// block.Phase(f) calls f(thread, own) on every thread. All must reach the same phases.

#ifdef __CUDACC__

template <class Kernel>
struct ThreadBlock {
  typename Kernel::Shared& shared;
  typename Kernel::Own own = {};

  template <class F>
  __device__ __forceinline__ void Phase(const F& f) {
    f(static_cast<int>(threadIdx.x), own);
    __syncthreads();
  }
};

template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads, 2)
    RunBlocks(const __grid_constant__ Kernel kernel) {
  __shared__ typename Kernel::Shared shared;
  ThreadBlock<Kernel> block{shared};
  kernel(int64_t{blockIdx.x}, block);
}

template <class Kernel>
void LaunchBlocks(int64_t count, const Kernel& kernel) {
  if (count == 0) return;
  RunBlocks<<<static_cast<unsigned>(count), kBlockThreads, 0, CurrentStream()>>>(kernel);
  gpu::Check(cudaGetLastError(), "to launch a kernel");
}

#else

template <class Kernel>
struct ThreadBlock {
  bool goes_backwards;  // Half of the blocks do, so that a race within a phase shows.
  typename Kernel::Shared shared;
  std::vector<typename Kernel::Own> own{kBlockThreads};

  template <class F>
  void Phase(const F& f) {
    for (int turn = 0; turn < kBlockThreads; ++turn) {
      const int thread = goes_backwards ? kBlockThreads - 1 - turn : turn;
      f(thread, own[thread]);
    }
  }
};

template <class Kernel>
void LaunchBlocks(int64_t count, const Kernel& kernel) {
  Launch(count, [&](int64_t i) {
    ThreadBlock<Kernel> block{i % 2 == 1};
    std::fill_n(reinterpret_cast<std::byte*>(&block.shared), sizeof block.shared, std::byte{0xFF});
    kernel(i, block);
  });
}

#endif

}  // namespace sparsefluid::kernels::cuda
