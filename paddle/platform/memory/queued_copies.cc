#include "paddle/platform/memory/queued_copies.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <list>
#include <mutex>

#include "paddle/base/function_ref.h"

namespace sparsefluid {
namespace {

// Calls `queue` with a block that nobody else uses, and returns it with the end of that work.
QueuedDownload ThroughPinnedBlock(int64_t bytes, FunctionRef<void(std::byte*)> queue) {
  struct PinnedBlock {
    QueuedDownload use;
    int64_t bytes;
  };
  // Never destroyed, since CUDA may have shut down by then.
  static auto& mutex = *new std::mutex;
  static auto& blocks = *new std::list<PinnedBlock>;

  const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(bytes, 4096)));
  const std::lock_guard lock(mutex);
  auto block = std::ranges::find_if(blocks, [&](const PinnedBlock& other) {
    const auto& [copy, arrival] = other.use;
    return other.bytes == size && copy.use_count() == 1 && (!arrival || gpu::IsDone(*arrival));
  });
  if (block == blocks.end()) block = blocks.insert(block, {{gpu::AllocatePinned(size)}, size});
  blocks.splice(blocks.end(), blocks, block);  // The first is then the likeliest to be free.
  queue(block->use.copy.get());
  block->use.arrival = gpu::RecordEvent();
  return block->use;
}

}  // namespace

void QueueUpload(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  ThroughPinnedBlock(bytes, [&](std::byte* block) {
    std::memcpy(block, from, bytes);
    gpu::QueueCopy(to, block, bytes);
  });
}

QueuedDownload QueueDownload(const void* from, int64_t bytes) {
  return ThroughPinnedBlock(bytes, [&](std::byte* block) { gpu::QueueCopy(block, from, bytes); });
}

}  // namespace sparsefluid
