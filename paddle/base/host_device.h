// Marks functions that both the CPU and CUDA kernels call.
#pragma once

#ifdef __CUDACC__
#define SPARSEFLUID_HOST_DEVICE __host__ __device__
#else
#define SPARSEFLUID_HOST_DEVICE
#endif

// Before a loop in which no iteration reads what another writes, so that a CPU can vectorize it.
#if defined(__CUDACC__) || defined(__clang__)
#define SPARSEFLUID_INDEPENDENT_ITERATIONS
#else
#define SPARSEFLUID_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif
