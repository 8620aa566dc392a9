#include "paddle/executor/fetch_download.h"

#include <bit>

#include "paddle/platform/gpu.h"

namespace sparsefluid {
namespace {

// Beyond this, a wait is little beside the copy.
constexpr int64_t kMostBytesToDownload = 1 << 20;

int64_t StagedBytesOf(const Tensor& tensor) { return RoundUp(tensor.bytes(), 64); }

}  // namespace

void FetchDownload::Queue(const std::vector<const Variable*>& fetches) {
  staged_.assign(fetches.size(), {});
  std::vector<size_t> taken;
  int64_t bytes = 0;
  for (size_t i = 0; i < fetches.size(); ++i) {
    const LoDTensor* const dense = fetches[i]->tensor();
    if (dense == nullptr || !dense->defined() || dense->place() != gpu::CurrentPlace()) continue;
    if (dense->bytes() == 0 || bytes + dense->bytes() > kMostBytesToDownload) continue;
    taken.push_back(i);
    bytes += StagedBytesOf(*dense);
  }
  if (bytes > staging_bytes_) {
    const auto larger = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
    staging_ = gpu::AllocatePinned(larger);
    staging_bytes_ = larger;
  }
  std::byte* to = staging_.get();
  for (const size_t i : taken) {
    const Tensor& fetch = *fetches[i]->tensor();
    gpu::QueueCopy(to, fetch.raw(), fetch.bytes());
    staged_[i] = Tensor::Borrow(staging_, to, CPUPlace(), fetch.dtype(), fetch.dims());
    to += StagedBytesOf(fetch);
  }
}

Tensor FetchDownload::Take(size_t position) const {
  return staged_[position].defined() ? staged_[position].CopyTo(CPUPlace()) : Tensor();
}

}  // namespace sparsefluid
