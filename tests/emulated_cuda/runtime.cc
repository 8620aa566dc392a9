// platform/gpu.h on the host.
#include <cstdlib>
#include <cstring>

#include "paddle/base/error.h"
#include "paddle/platform/gpu.h"
#include "paddle/platform/memory/allocator.h"
#include "tests/emulated_cuda/counts.h"
#include "tests/emulated_cuda/device_memory.h"

sparsefluid::emulated::Counts sparsefluid::emulated::counts;

namespace sparsefluid::gpu {
namespace {

using emulated::DeviceAccess;

// Moves on every growth, which the real one may do, so that a stale pointer shows.
class MovingMemory final : public GrowingMemory {
 public:
  MovingMemory() = default;
  MovingMemory(const MovingMemory&) = delete;
  MovingMemory& operator=(const MovingMemory&) = delete;
  ~MovingMemory() override { Release(); }

  std::byte* data() const override { return data_; }

  void Grow(int64_t bytes) override {
    if (bytes <= bytes_) return;
    std::byte* larger = TryAllocate(bytes);
    Require(larger != nullptr, "out of GPU memory while growing a table");
    if (data_ != nullptr) Copy(larger, data_, bytes_);
    Release();
    data_ = larger;
    bytes_ = bytes;
  }

 private:
  void Release() {
    if (data_ != nullptr) Free(data_, bytes_);
  }

  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace

Inventory FindDevices() { return {.names = {"host emulation"}, .memory_bytes = {0}}; }
int CurrentDevice() { return 0; }
void* SwitchToDevice(int /*index*/) { Fail("there is one emulated GPU"); }
void RestoreContext(void* /*context*/) {}

std::byte* TryAllocate(int64_t bytes) { return emulated::AllocateOnDevice(bytes); }
void Free(std::byte* data, int64_t bytes) noexcept { emulated::FreeOnDevice(data, bytes); }
std::unique_ptr<GrowingMemory> NewGrowingMemory() { return std::make_unique<MovingMemory>(); }
std::shared_ptr<std::byte> AllocatePinned(int64_t bytes) { return Allocate(CPUPlace(), bytes); }

void QueueCopy(void* to, const void* from, int64_t bytes) {
  Require(emulated::IsOnDevice(to) || emulated::IsOnDevice(from), "a copy that skips the device");
  const DeviceAccess access;
  std::memcpy(to, from, bytes);
  ++emulated::counts.copies;
}

void Copy(void* to, const void* from, int64_t bytes) {
  QueueCopy(to, from, bytes);
  if (!emulated::IsOnDevice(to) || !emulated::IsOnDevice(from)) Wait();
}

void CopyToDevice(int /*index*/, void* /*to*/, const void* /*from*/, int64_t /*bytes*/) {
  Fail("there is one emulated GPU");
}

void SetBytes(void* data, int value, int64_t bytes) {
  Require(emulated::IsOnDevice(data), "filling host memory through the device");
  const DeviceAccess access;
  std::memset(data, value, bytes);
  ++emulated::counts.launches;
}

struct Event {};
std::shared_ptr<Event> RecordEvent() { return std::make_shared<Event>(); }
bool IsDone(const Event& /*event*/) { return true; }
void Wait(Stream /*stream*/) { ++emulated::counts.waits; }
void Wait(const Event& /*event*/) { ++emulated::counts.waits; }
void PushRange(const char* /*name*/) {}
void PopRange() {}

// Always at full precision, as cuBLAS may be.
template <class T>
void Multiply(const Products<T>& products) {
  const DeviceAccess access;
  const auto entry = [](const Factor<T>& factor, int64_t batch, int64_t i, int64_t j) {
    const int64_t first = batch * factor.batch_stride();
    return factor.transposed ? factor.matrix.row(j)[first + i] : factor.matrix.row(i)[first + j];
  };
  const Matrix<T> out = products.results();
  for (int64_t i = 0; i < out.rows; ++i) {
    const auto [batch, row] = std::div(i, products.rows());
    for (int64_t j = 0; j < out.width; ++j) {
      T sum = 0;
      for (int64_t k = 0; k < products.depth(); ++k)
        sum += entry(products.x, batch, row, k) * entry(products.y, batch, k, j);
      out.row(i)[j] = products.scale * sum;
    }
  }
}

template void Multiply(const Products<float>&);
template void Multiply(const Products<double>&);

}  // namespace sparsefluid::gpu
