// How a kernel reports a bad id without stopping. On CUDA the host learns of it only when the
// step ends, so until then every kernel stays inside its buffers and every update does nothing.
#pragma once

#include <cstdint>

#include "paddle/base/atomic.h"

namespace sparsefluid::kernels {

struct Fault {
  int64_t check;  // Checks are numbered in the order that they are queued.
  int64_t position;
  int64_t id;
};

// Keeps the earliest fault, in the kernels' own memory. Each word holds the fault's check and
// position above a quarter of its id, so four independent minima agree on one fault.
class FaultCell {
 public:
  static constexpr int kPositionBits = 34;
  static constexpr int64_t kMaxChecks = (1 << 14) - 1;
  static constexpr int kClearByte = 0xFF;

  SPARSEFLUID_HOST_DEVICE void Record(const Fault& fault) {
    const uint64_t where = fault.check << kPositionBits | (fault.position & kPositionMask);
    for (int i = 0; i < 4; ++i) {
      AtomicMin(words_[i], where << 16 | (static_cast<uint64_t>(fault.id) >> 16 * i & 0xFFFF));
    }
  }

  SPARSEFLUID_HOST_DEVICE bool tripped() const { return words_[0] != ~uint64_t{0}; }

  Fault fault() const {
    uint64_t id = 0;
    for (int i = 0; i < 4; ++i) id |= (words_[i] & 0xFFFF) << 16 * i;
    const auto where = static_cast<int64_t>(words_[0] >> 16);
    return {where >> kPositionBits, where & kPositionMask, static_cast<int64_t>(id)};
  }

 private:
  static constexpr int64_t kPositionMask = (int64_t{1} << kPositionBits) - 1;
  uint64_t words_[4];
};

struct FaultSink {
  FaultCell* cell;
  int64_t check;

  SPARSEFLUID_HOST_DEVICE void Report(int64_t position, int64_t id) const {
    cell->Record({check, position, id});
  }
};

}  // namespace sparsefluid::kernels
