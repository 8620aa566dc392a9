#include "paddle/kernels/cpu/growing_buckets.h"

#include <vector>

#include "paddle/base/atomic.h"
#include "paddle/platform/memory/allocator.h"
#include "paddle/platform/memory/host_pages.h"

namespace sparsefluid::kernels::cpu {
namespace {

constexpr int64_t kBucketBytes = sizeof(Bucket);
constexpr int64_t kBucketsInHugePage = kHugePageBytes / kBucketBytes;
constexpr int64_t kPiece = kBucketsInHugePage / 2;

Buckets NewBuckets(int bits, std::unique_ptr<GrowingMemory>& owner) {
  auto memory = GrowingMemory::On(CPUPlace());
  memory->Reserve(kBucketBytes << bits);
  owner = std::move(memory);
  return {owner->as<Bucket>(), bits};
}

// A page that is read before it is first written faults twice. This write changes nothing.
void TouchPages(Span<Bucket> buckets) {
  for (int64_t at = 0; at < buckets.size; at += 4096 / kBucketBytes) {
    AtomicCompareAndSwap(reinterpret_cast<uint64_t&>(buckets[at].keys[0]), 0, 0);
  }
}

// Calls visit(key, slot) for the keys whose homes are in [begin, end), wherever they spilled to.
template <class Visit>
void ForEachKeyFrom(Buckets buckets, int64_t begin, int64_t end, Visit visit) {
  for (int64_t at = begin; at < begin + buckets.count(); ++at) {
    const Bucket& bucket = buckets.data[at & (buckets.count() - 1)];
    for (uint32_t cell = 0; cell < bucket.used; ++cell) {
      if (InRange(buckets.Home(bucket.keys[cell]) - begin, end - begin))
        visit(bucket.keys[cell], bucket.slots[cell]);
    }
    if (at >= end - 1 && !bucket.full()) return;
  }
}

// Each thread fills the new buckets that its old ones turn into. A piece with a key that would
// spill into the next piece's is gone through again, after the threads are done.
void CopyKeys(Buckets from, int64_t first, int64_t last, Buckets to) {
  const int growth = to.bits - from.bits;
  std::vector<char> spills(CeilDiv(last - first, kPiece));
  ParallelFor(last - first, kPiece, [=, &spills](int64_t begin, int64_t end) {
    const int64_t limit = (first + end) << growth;
    TouchPages({to.data + ((first + begin) << growth), (end - begin) << growth});
    ForEachKeyFrom(from, first + begin, first + end, [&](int64_t key, uint32_t slot) {
      int64_t at = to.Home(key);
      while (at < limit && to.data[at].full()) ++at;
      if (at < limit) return to.data[at].Add(key, slot);
      spills[begin / kPiece] = 1;
    });
  });
  for (int64_t begin = first; begin < last; begin += kPiece) {
    if (spills[(begin - first) / kPiece] == 0) continue;
    ForEachKeyFrom(from, begin, std::min(begin + kPiece, last), [&](int64_t key, uint32_t slot) {
      Bucket& bucket = to.data[to.Search(key)];
      if (bucket.Match(key) == 0) bucket.Add(key, slot);
    });
  }
}

// Gives back the pages of buckets whose keys have all moved. Keys may have spilled from the last
// buckets round to the first, and those stay.
void DiscardMoved(Buckets old, int64_t moved_before, int64_t moved) {
  int64_t last_in_use = 0;
  while (old.data[last_in_use].full()) ++last_in_use;
  const int64_t begin = std::max(RoundUp(last_in_use + 1, kBucketsInHugePage), moved_before);
  if (begin >= moved) return;
  DiscardPages(reinterpret_cast<std::byte*>(old.data + begin), (moved - begin) * kBucketBytes);
}

}  // namespace

GrowingBuckets::GrowingBuckets() { buckets_.old = NewBuckets(4, old_memory_); }

int64_t GrowingBuckets::bytes() const {
  const auto& [old, grown, moved] = buckets_;
  const int64_t in_grown = moved > 0 ? moved << (grown.bits - old.bits) : 0;
  return (old.count() - moved + in_grown) * kBucketBytes;
}

void GrowingBuckets::Reserve(int64_t count) {
  if (grown_memory_) MoveKeysFor(count);
  if (grown_memory_ || count <= buckets_.old.capacity()) return;
  Buckets larger = buckets_.old;
  while (larger.capacity() < count) ++larger.bits;
  buckets_.grown = NewBuckets(larger.bits, grown_memory_);
  MoveKeysFor(count);
}

void GrowingBuckets::Clear() {
  if (grown_memory_) FinishGrowing();
  SetBytes(CPUPlace(), buckets_.old.data, 0, bytes());
}

// The move starts when the old buckets are 70% full, and ends by the time that they would be 80%.
void GrowingBuckets::MoveKeysFor(int64_t count) {
  const auto [old, grown, moved] = buckets_;
  const int64_t due = (count - old.capacity()) * 10 / Bucket::kCells;
  const int64_t end = std::min(RoundUp(due, kBucketsInHugePage), old.count());
  if (end <= moved) return;
  CopyKeys(old, moved, end, grown);
  if (end == old.count()) return FinishGrowing();
  buckets_.moved = end;
  DiscardMoved(old, moved, end);
}

void GrowingBuckets::FinishGrowing() {
  buckets_ = {buckets_.grown};
  old_memory_ = std::move(grown_memory_);
}

}  // namespace sparsefluid::kernels::cpu
