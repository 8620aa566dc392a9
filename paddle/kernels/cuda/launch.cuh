// Starts CUDA kernels. A kernel is a function of its thread's index that shares no memory with its
// neighbours, so the tests can compile the same source for the host and run it in any order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "paddle/base/function_ref.h"
#include "paddle/base/views.h"
#include "paddle/platform/gpu.h"
#include "paddle/platform/memory/allocator.h"

#ifdef __CUDACC__
#include "paddle/platform/cuda/check.h"
#endif

namespace sparsefluid::kernels::cuda {

inline constexpr int kTeamSize = 32;

#ifdef __CUDACC__

#define SPARSEFLUID_DEVICE __device__

inline constexpr int kTeamsInBlock = 8;

template <class Body>
__global__ void RunThreads(int64_t count, const __grid_constant__ Body body) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) body(i);
}

// Queues body(i) for every i in [0, count).
template <class Body>
void Launch(int64_t count, const Body& body) {
  constexpr int kBlock = 256;
  if (count == 0) return;
  const auto blocks = static_cast<unsigned>(std::min<int64_t>(CeilDiv(count, kBlock), 1 << 30));
  RunThreads<<<blocks, kBlock, 0, CurrentStream()>>>(count, body);
  gpu::Check(cudaGetLastError(), "to launch a kernel");
}

template <class T, class Share, class Finish>
__global__ void RunTeams(int64_t count, const __grid_constant__ Share share,
                         const __grid_constant__ Finish finish) {
  __shared__ T shares[kTeamsInBlock][kTeamSize + 1];  // The extra one spreads them over the banks.
  const int64_t i = int64_t{blockIdx.x} * kTeamsInBlock + threadIdx.x;
  if (i < count) shares[threadIdx.x][threadIdx.y] = share(i, threadIdx.y);
  __syncthreads();
  if (i < count && threadIdx.y == 0) finish(i, shares[threadIdx.x]);
}

// For every i in [0, count), a team's members each compute a T by share(i, member), and then one
// calls finish(i, those). It does in one launch what Launch would in two.
template <class T, class Share, class Finish>
void LaunchTeams(int64_t count, const Share& share, const Finish& finish) {
  if (count == 0) return;
  const auto blocks = static_cast<unsigned>(CeilDiv(count, kTeamsInBlock));
  RunTeams<T><<<blocks, dim3(kTeamsInBlock, kTeamSize), 0, CurrentStream()>>>(count, share, finish);
  gpu::Check(cudaGetLastError(), "to launch a kernel");
}

#else

#define SPARSEFLUID_DEVICE
void Launch(int64_t count, FunctionRef<void(int64_t)> body);

template <class T, class Share, class Finish>
void LaunchTeams(int64_t count, const Share& share, const Finish& finish) {
  Launch(count, [&](int64_t i) {
    T shares[kTeamSize];
    for (int member = 0; member < kTeamSize; ++member) shares[member] = share(i, member);
    finish(i, shares);
  });
}

#endif

using gpu::CurrentPlace;

template <class T>
Scratch<T> DeviceScratch(int64_t size) {
  return Scratch<T>(CurrentPlace(), size);
}

// What one thread loads or stores in one instruction.
template <class T, int Count>
struct alignas(sizeof(T) * Count) Pack {
  using Value = T;
  T values[Count];
};

// The widest access, of 16, 8 or 4 bytes, that every one of these addresses and sizes allows.
class AccessWidth {
 public:
  AccessWidth& Allow(int64_t bytes) {
    bits_ |= static_cast<uint64_t>(bytes);
    return *this;
  }
  AccessWidth& Allow(const void* address) { return Allow(reinterpret_cast<intptr_t>(address)); }
  template <class T>
  AccessWidth& Allow(Matrix<T> rows) {
    return Allow(rows.data).Allow(rows.width * int64_t{sizeof(T)});
  }

  // Calls `body` with an empty Pack of that width, for its type.
  template <class T, class Body>
  void Dispatch(const Body& body) const {
    if (bits_ % 16 == 0) {
      body(Pack<T, 16 / sizeof(T)>{});
    } else if (bits_ % 8 == 0) {
      body(Pack<T, 8 / sizeof(T)>{});
    } else {
      body(Pack<T, 1>{});
    }
  }

  // The same for rows of any type, down to single bytes.
  template <class Body>
  void DispatchRaw(const Body& body) const {
    bits_ % 4 == 0 ? Dispatch<uint32_t>(body) : body(Pack<uint8_t, 1>{});
  }

 private:
  uint64_t bits_ = 0;
};

// The same rows, seen as packs.
template <class P, class T>
Matrix<P> Packed(Matrix<T> rows) {
  return {reinterpret_cast<P*>(rows.data), rows.rows,
          rows.width * int64_t{sizeof(T)} / int64_t{sizeof(P)}};
}

template <class T, int Count>
SPARSEFLUID_HOST_DEVICE void operator+=(Pack<T, Count>& sum, const Pack<T, Count>& addend) {
  for (int k = 0; k < Count; ++k) sum.values[k] += addend.values[k];
}

template <class T, int Count>
SPARSEFLUID_HOST_DEVICE void operator*=(Pack<T, Count>& pack, T factor) {
  for (T& value : pack.values) value *= factor;
}

}  // namespace sparsefluid::kernels::cuda
