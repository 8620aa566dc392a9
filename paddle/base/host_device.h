// Marks functions that both the CPU and CUDA kernels call.
#pragma once

#ifdef __CUDACC__
#define SPARSEFLUID_HOST_DEVICE __host__ __device__
#else
#define SPARSEFLUID_HOST_DEVICE
#endif

// Before a loop in which no turn reads what another writes, so that a CPU can vectorize it.
#if defined(__CUDACC__) || defined(__clang__)
#define SPARSEFLUID_INDEPENDENT_TURNS
#else
#define SPARSEFLUID_INDEPENDENT_TURNS _Pragma("GCC ivdep")
#endif
