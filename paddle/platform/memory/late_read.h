// Reads a value of the current GPU's without waiting for it. A step ends with a wait, so what one
// step asks for is there by the next.
#pragma once

#include <cstring>
#include <exception>
#include <memory>
#include <optional>

#include "paddle/platform/gpu.h"

namespace sparsefluid {

// For one thread at a time.
template <class T>
class LateRead {
 public:
  // Takes the memory now, so that Request cannot run out of it.
  void Prepare() {
    if (!copy_) copy_ = gpu::AllocatePinned(sizeof(T));
  }

  // Queues a copy of the value as the work queued so far leaves it. Requires Prepare.
  void Request(const T* value) noexcept try {
    Cancel();
    gpu::QueueCopy(copy_.get(), value, sizeof(T));
    Expect(copy_, gpu::RecordEvent());
  } catch (const std::exception&) {
    Cancel();  // No answer comes. A device that has failed also fails the caller's next call.
  }
  // The same, for a copy that someone else has queued.
  void Expect(std::shared_ptr<std::byte> answer, std::shared_ptr<gpu::Event> arrival) {
    answer_ = std::move(answer);
    arrival_ = std::move(arrival);
  }
  void Cancel() { arrival_.reset(); }

  // The answer to the latest request, if it has arrived and was not taken before.
  std::optional<T> Take() {
    if (!arrival_ || !gpu::IsDone(*arrival_)) return std::nullopt;
    Cancel();
    T value;
    std::memcpy(&value, answer_.get(), sizeof value);
    return value;
  }

 private:
  std::shared_ptr<std::byte> copy_, answer_;
  std::shared_ptr<gpu::Event> arrival_;
};

}  // namespace sparsefluid
