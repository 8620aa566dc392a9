// The op's kernels on a GPU.
#include "paddle/platform/stream.h"
#include "squareplus.h"

namespace {

template <class Task>
__global__ void RunEach(int64_t count, Task task) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) task(i);
}

struct Cuda {
  static constexpr auto kKind = sparsefluid::DeviceKind::kCuda;

  // The op's GPU is the current one. Its stream orders the kernel with the library's own.
  template <class Task>
  static void ForEach(int64_t count, Task task) {
    if (count == 0) return;
    constexpr int kThreads = 256;
    const auto blocks = static_cast<unsigned>((count + kThreads - 1) / kThreads);
    RunEach<<<blocks, kThreads, 0, sparsefluid::CurrentStream()>>>(count, task);
    const cudaError_t status = cudaGetLastError();
    sparsefluid::Require(status == cudaSuccess, cudaGetErrorString(status));
  }
};

}  // namespace

void squareplus::AddCudaKernels(OpSchema& op, OpSchema& gradient) {
  AddKernels<Cuda, float, double>(op, gradient);
}
