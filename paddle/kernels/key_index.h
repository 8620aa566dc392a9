// The hash index of a table: from any 64-bit key to its slot, a batch at a time. It lives in the
// memory of one place, as do the views passed to it. Callers do the locking.
#pragma once

#include "paddle/base/function_ref.h"
#include "paddle/base/views.h"
#include "paddle/kernels/math/ids.h"

namespace sparsefluid::kernels {

class KeyIndex {
 public:
  static constexpr int64_t kMaxKeys = UINT32_MAX;

  virtual ~KeyIndex() = default;

  // Makes room for `count` keys in all, and for `perhaps_more` that may prove to be repeats.
  // Throws, with nothing lost, if memory runs out.
  virtual void Reserve(int64_t count, int64_t perhaps_more) = 0;

  // Writes each key's slot, or kNoSlot for padding and for an absent key. Returns an upper bound
  // on the number absent, since CUDA does not wait to count them.
  virtual int64_t Find(Span<const int64_t> keys, Padding padding, int64_t* slots) const = 0;

  // The same, but absent keys take the next slots in order of first appearance. Returns an upper
  // bound on the number added. Unless that is 0, their slots are `*latest`, and it has first called
  // make_room(a bound), which must call Reserve and return where to write the keys by slot.
  virtual int64_t FindOrInsert(Span<const int64_t> keys, Padding padding, int64_t* slots,
                               FunctionRef<int64_t*(int64_t)> make_room, SlotRange* latest) = 0;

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
