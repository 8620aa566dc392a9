#include "paddle/executor/feed_upload.h"

#include <bit>

#include "paddle/platform/gpu.h"

namespace sparsefluid {
namespace {

// Beyond this, a wait is nothing beside the copy, and pinned memory is scarce.
constexpr int64_t kMostBytes = 16 << 20;
constexpr int64_t kAlignment = 256;

}  // namespace

void FeedUpload::Send(const std::vector<Variable*>& feeds, Place place) {
  std::vector<Tensor*> taken;
  int64_t bytes = 0;
  const auto take = [&](Tensor& tensor) {
    if (!tensor.defined() || !tensor.place().is_cpu() || bytes + tensor.bytes() > kMostBytes)
      return;
    taken.push_back(&tensor);
    bytes += RoundUp(tensor.bytes(), kAlignment);
  };
  std::vector<std::vector<Tensor>> offsets(feeds.size());
  for (size_t i = 0; i < feeds.size(); ++i) {
    feeds[i]->ForEachTensor(take);
    const LoDTensor* const dense = feeds[i]->tensor();
    if (dense != nullptr && !dense->lod().IsOn(place)) offsets[i] = dense->lod().LevelsOnHost();
    for (Tensor& level : offsets[i]) take(level);
  }
  if (bytes == 0) return;

  if (bytes > staging_bytes_) {
    const auto larger = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
    staging_ = gpu::AllocatePinned(larger);
    staging_bytes_ = larger;
  }
  const std::shared_ptr<std::byte> sent = Allocate(place, bytes);
  for (int64_t at = 0; Tensor* const tensor : taken) {
    CopyBytes(CPUPlace(), staging_.get() + at, CPUPlace(), tensor->raw(), tensor->bytes());
    *tensor = Tensor::Borrow(sent, sent.get() + at, place, tensor->dtype(), tensor->dims());
    at += RoundUp(tensor->bytes(), kAlignment);
  }
  gpu::QueueCopy(sent.get(), staging_.get(), bytes);

  for (size_t i = 0; i < feeds.size(); ++i) {
    if (offsets[i].empty()) continue;
    LoDTensor& dense = *feeds[i]->tensor();
    dense.set_lod(dense.lod().WithCopies(std::move(offsets[i]), place));
  }
}

}  // namespace sparsefluid
