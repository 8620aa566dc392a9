#include <limits>

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/softmax/attention_tiles.cuh"
#include "paddle/kernels/softmax_kernels.h"

namespace sparsefluid::kernels::cuda {
namespace {

// The steps of a row fold, for one of `size` threads that share the row. `size` is a power of two.
// A team of more than a warp is a whole block.
struct TeamRow {
  int64_t width;
  int member = 0;
  int size = 1;

  template <class F>
  SPARSEFLUID_HOST_DEVICE auto Largest(F f) const {
    using Number = decltype(f(0));
    return Fold(std::numeric_limits<Number>::lowest(), f,
                [](Number x, Number y) { return x < y ? y : x; });
  }
  template <class F>
  SPARSEFLUID_HOST_DEVICE auto Sum(F f) const {
    using Number = decltype(f(0));
    return Fold(Number{0}, f, [](Number x, Number y) { return x + y; });
  }
  template <class T, class F>
  SPARSEFLUID_HOST_DEVICE void Write(T* to, F f) const {
    ForEachOwn(f, [&](int64_t j, T value) { to[j] = value; });
  }
  template <class F>
  SPARSEFLUID_HOST_DEVICE void Once(F f) const {
    if (member == 0) f();
  }

 private:
  // Calls use(j, f(j)) for the thread's columns. Four calls of f come together, so that their loads
  // are in flight at once.
  template <class F, class Use>
  SPARSEFLUID_HOST_DEVICE void ForEachOwn(F f, Use use) const {
    const int64_t step = size;
    int64_t j = member;
    SPARSEFLUID_ROLLED
    for (; j + 3 * step < width; j += 4 * step) {
      const decltype(f(0)) values[] = {f(j), f(j + step), f(j + 2 * step), f(j + 3 * step)};
      for (int k = 0; k < 4; ++k) use(j + k * step, values[k]);
    }
    SPARSEFLUID_ROLLED
    for (; j < width; j += step) use(j, f(j));
  }

  template <class Number, class F, class Join>
  SPARSEFLUID_HOST_DEVICE Number Fold(Number nothing, F f, Join join) const {
    Number result = nothing;
    ForEachOwn(f, [&](int64_t /*j*/, Number term) { result = join(result, term); });
#ifdef __CUDA_ARCH__
    const int lanes = size < kTeamSize ? size : kTeamSize;
    const unsigned team = 0xFFFFFFFFU >> (kTeamSize - lanes) << (threadIdx.x % kTeamSize & -lanes);
    for (int apart = lanes / 2; apart > 0; apart /= 2)
      result = join(result, __shfl_xor_sync(team, result, apart));
    if (size > kTeamSize) {
      __shared__ Number of_warps[kTeamSize];
      __syncthreads();  // The last fold's results have all been read.
      if (member % kTeamSize == 0) of_warps[member / kTeamSize] = result;
      __syncthreads();
      result = nothing;
      for (int warp = 0; warp < size / kTeamSize; ++warp) result = join(result, of_warps[warp]);
    }
#endif
    return result;
  }
};

#ifdef __CUDACC__

constexpr int kLargestTeam = 1024;

template <class Fold>
__global__ void __launch_bounds__(kLargestTeam, 1)
    RunRowFold(const __grid_constant__ Fold fold, int64_t rows, int64_t width, int team) {
  const int64_t row = int64_t{blockIdx.x} * (blockDim.x / team) + threadIdx.x / team;
  if (row < rows) fold(row, TeamRow{width, static_cast<int>(threadIdx.x % team), team});
}

// A thread gets about 4 columns of a short row, and 16 of a long one.
template <class Fold>
void LaunchRowFold(const Fold& fold, int64_t rows, int64_t width) {
  if (rows == 0) return;
  int team = 1;
  while (team < kLargestTeam && team * (team < kTeamSize ? 4 : 16) < width) team *= 2;
  const int threads = team > kTeamSize ? team : kBlockThreads;
  const auto blocks = static_cast<unsigned>(CeilDiv(rows, threads / team));
  RunRowFold<<<blocks, threads, 0, CurrentStream()>>>(fold, rows, width, team);
  gpu::Check(cudaGetLastError(), "to launch a kernel");
}

#else

template <class Fold>
void LaunchRowFold(const Fold& fold, int64_t rows, int64_t width) {
  Launch(rows, [&](int64_t row) { fold(row, TeamRow{width}); });
}

#endif

template <class T>
class CudaSoftmaxKernels final : public SoftmaxKernels<T> {
 public:
  void ForEachRow(const RowFold<T>& fold, int64_t rows, int64_t width) const override {
    std::visit([&](const auto& body) { LaunchRowFold(body, rows, width); }, fold);
  }

  void Attend(const Attention<T>& a, const AttentionResults<T>& results) const override {
    AttendInTiles(a, results, a.values.width / a.heads);
  }
  void Attend(const Attention<T>& a, const AttentionGrads<T>& grads) const override {
    const auto clear = [](Matrix<T> sums) {
      SetBytes(CurrentPlace(), sums.data, 0, sums.flat().size * int64_t{sizeof(T)});
    };
    clear(grads.keys);  // No block writes the sums of padding.
    clear(grads.values);
    AttendInTiles(a, grads, std::max(a.keys.width, a.values.width) / a.heads);
  }
};

}  // namespace

template <class T>
const SoftmaxKernels<T>* TheSoftmaxKernels() {
  static const auto* const kernels = new CudaSoftmaxKernels<T>;
  return kernels;
}
template const SoftmaxKernels<float>* TheSoftmaxKernels();
template const SoftmaxKernels<double>* TheSoftmaxKernels();

}  // namespace sparsefluid::kernels::cuda
