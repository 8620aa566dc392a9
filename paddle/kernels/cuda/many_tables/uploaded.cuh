// One launch over a list of any length. The list travels in one copy, for which nothing waits.
#pragma once

#include <cstring>
#include <variant>
#include <vector>

#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/math/ids.h"
#include "paddle/platform/memory/queued_copies.h"

namespace sparsefluid::kernels::cuda {

template <class T>
Scratch<T> Uploaded(const std::vector<T>& items) {
  Scratch<T> copy = DeviceScratch<T>(std::ssize(items));
  QueueUpload(copy.data(), items.data(), std::ssize(items) * int64_t{sizeof(T)});
  return copy;
}

// Parts that each take a range of a launch's threads.
template <class Part>
class UploadedParts {
 public:
  UploadedParts(Span<const Part> parts, FunctionRef<int64_t(const Part&)> threads_for)
      : count_(parts.size), memory_(DeviceScratch<std::byte>(count_ > 0 ? bytes() : 0)) {
    if (count_ == 0) return;
    std::vector<std::byte> image(bytes());
    std::memcpy(image.data(), parts.data, count_ * sizeof(Part));
    for (int64_t k = 0; k < count_; ++k) {
      threads_ += threads_for(parts[k]);
      std::memcpy(&image[count_ * sizeof(Part) + k * sizeof threads_], &threads_, sizeof threads_);
    }
    QueueUpload(memory_.data(), image.data(), bytes());
  }

  int64_t threads() const { return threads_; }

  // Queues body(part, its number, thread in it, thread in all).
  template <class Body>
  void Launch(Body body) const {
    const int64_t count = count_;
    const auto* const parts = reinterpret_cast<const Part*>(memory_.data());
    const auto* const ends = reinterpret_cast<const int64_t*>(parts + count);
    cuda::Launch(threads_, [=] SPARSEFLUID_DEVICE(int64_t i) {
      const int64_t k = SectionOf(i, ends, count);
      body(parts[k], k, i - (k > 0 ? ends[k - 1] : 0), i);
    });
  }

 private:
  static_assert(sizeof(Part) % sizeof(int64_t) == 0);

  int64_t bytes() const { return count_ * int64_t{sizeof(Part) + sizeof(int64_t)}; }

  int64_t count_;
  int64_t threads_ = 0;
  Scratch<std::byte> memory_;
};

// For one launch. Calls body(part, thread in it).
template <class Part, class Body>
void LaunchOverUploaded(Span<const Part> parts,
                        std::type_identity_t<FunctionRef<int64_t(const Part&)>> threads_for,
                        Body body) {
  if (parts.size == 0) return;
  if (parts.size == 1) {
    const Part part = parts[0];
    return Launch(threads_for(part), [=] SPARSEFLUID_DEVICE(int64_t i) { body(part, i); });
  }
  UploadedParts<Part>(parts, threads_for)
      .Launch([=] SPARSEFLUID_DEVICE(const Part& part, int64_t /*number*/, int64_t i,
                                     int64_t /*all*/) { body(part, i); });
}

// Calls use(like, those) for each alternative of the items' variant that some have.
template <class Item, class VariantOf, class Use>
void ForEachAlternative(std::vector<const Item*> items, VariantOf variant_of, Use use) {
  while (!items.empty()) {
    const auto& like = variant_of(*items[0]);
    std::vector<const Item*> alike, others;
    for (const Item* const item : items) {
      (variant_of(*item).index() == like.index() ? alike : others).push_back(item);
    }
    std::visit([&](const auto& alternative) { use(alternative, alike); }, like);
    items = std::move(others);
  }
}

}  // namespace sparsefluid::kernels::cuda
