// The hash index of a table: from any 64-bit key to its slot, a batch at a time. It lives in the
// memory of one place, as do the views passed to it. Callers do the locking.
#pragma once

#include "paddle/base/views.h"
#include "paddle/kernels/math/ids.h"

namespace sparsefluid::kernels {

class KeyIndex {
 public:
  static constexpr int64_t kMaxKeys = UINT32_MAX;

  virtual ~KeyIndex() = default;

  // Makes room for `count` keys in all. Throws, with nothing lost, if memory runs out.
  virtual void Reserve(int64_t count) = 0;

  // Writes each key's slot, or kNoSlot for padding and for an absent key. Returns an upper bound
  // on the number absent, since CUDA does not wait to count them.
  virtual int64_t Find(Span<const int64_t> keys, Padding padding, int64_t* slots) const = 0;

  // Completes Find's `slots`: absent keys take the next slots in order of first appearance, and
  // are written to `key_by_slot`. Room must be reserved. Returns an upper bound on the number
  // added.
  virtual int64_t Insert(Span<const int64_t> keys, Padding padding, int64_t* slots,
                         int64_t* key_by_slot, SlotRange* latest) = 0;

  // These keys must be present, and differ. Neither call takes memory.
  virtual void Erase(Span<const int64_t> keys) = 0;
  virtual void Renumber(Span<const int64_t> keys, const int64_t* slots) = 0;

  // Keeps the room that was reserved.
  virtual void Clear() = 0;
  virtual int64_t bytes() const = 0;

  // How many places a search for each key visits: the measure of the hash's quality.
  virtual void CountProbes(Span<const int64_t> keys, int64_t* probes) const = 0;
};

}  // namespace sparsefluid::kernels
