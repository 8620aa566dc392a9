// Marks functions that both the CPU and CUDA kernels call.
#pragma once

#ifdef __CUDACC__
#define SPARSEFLUID_HOST_DEVICE __host__ __device__
#else
#define SPARSEFLUID_HOST_DEVICE
#endif
