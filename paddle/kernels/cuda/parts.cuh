// One launch over many lists, since a model may have hundreds of small ones.
#pragma once

#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/math/ids.h"

namespace sparsefluid::kernels::cuda {

// Travels among a kernel's arguments, which may take 4 KB, so that nothing has to be uploaded.
template <class Part>
struct PartBatch {
  static constexpr int64_t kMost = 3500 / (sizeof(Part) + sizeof(int64_t));

  Part parts[kMost];
  int64_t ends[kMost];  // Where each part's range of threads ends.
  int64_t count;
};

// Gives each part threads_for(part) threads, and calls body(part, thread in it, thread in all).
template <class Part, class Body>
void LaunchOverParts(Span<const Part> parts,
                     std::type_identity_t<FunctionRef<int64_t(const Part&)>> threads_for,
                     Body body) {
  if (parts.size == 1) {
    const Part part = parts[0];
    return Launch(threads_for(part), [=] SPARSEFLUID_DEVICE(int64_t i) { body(part, i, i); });
  }
  for (int64_t next = 0, earlier = 0; next < parts.size;) {
    PartBatch<Part> batch{};
    int64_t threads = 0;
    for (; next < parts.size && batch.count < batch.kMost; ++batch.count) {
      threads += threads_for(parts[next]);
      batch.ends[batch.count] = threads;
      batch.parts[batch.count] = parts[next++];
    }
    Launch(threads, [=] SPARSEFLUID_DEVICE(int64_t i) {
      const int64_t k = SectionOf(i, batch.ends, batch.count);
      body(batch.parts[k], i - (k > 0 ? batch.ends[k - 1] : 0), earlier + i);
    });
    earlier += threads;
  }
}

}  // namespace sparsefluid::kernels::cuda
