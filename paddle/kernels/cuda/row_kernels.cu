#include <bit>
#include <functional>
#include <numeric>

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/gather.cuh"
#include "paddle/kernels/cuda/parts.cuh"
#include "paddle/kernels/cuda/prefix_count.cuh"
#include "paddle/kernels/cuda/sort_scan.cuh"
#include "paddle/kernels/row_kernels.h"

namespace sparsefluid::kernels::cuda {
namespace {

template <class P>
void GatherPacks(Matrix<const P> table, Span<const int64_t> rows, P* out) {
  Launch(GatherThreads(rows.size, table.width),
         [=] SPARSEFLUID_DEVICE(int64_t thread) { GatherShare(table, rows, out, thread); });
}

constexpr int kCopiesInFlight = 4;

SPARSEFLUID_HOST_DEVICE int64_t CopyThreads(int64_t packs) {
  return RoundUp(CeilDiv(packs, kCopiesInFlight), kTeamSize);
}

// A thread loads several packs, far apart, before it stores any.
template <class P>
SPARSEFLUID_DEVICE void CopyShare(const ColumnCopy& copy, int64_t thread) {
  const int64_t lanes = copy.bytes / int64_t{sizeof(P)};
  const int64_t count = copy.from.rows * lanes;
  P packs[kCopiesInFlight] = {};
  P* targets[kCopiesInFlight] = {};
  Repeat<kCopiesInFlight>([&](int k) {
    const int64_t at = thread + k * CopyThreads(count);
    if (at >= count) return;
    const int64_t row = at < lanes ? 0 : at / lanes;
    packs[k] = reinterpret_cast<const P*>(copy.from.row(row))[at - row * lanes];
    targets[k] = reinterpret_cast<P*>(copy.to.row(row)) + (at - row * lanes);
  });
  Repeat<kCopiesInFlight>([&](int k) {
    if (targets[k] != nullptr) *targets[k] = packs[k];
  });
}

template <class P>
void CopyPacks(Span<const ColumnCopy> copies) {
  constexpr int64_t kPackBytes = sizeof(P);
  LaunchOverParts(
      copies,
      [](const ColumnCopy& copy) { return CopyThreads(copy.from.rows * copy.bytes / kPackBytes); },
      [] SPARSEFLUID_DEVICE(const ColumnCopy& copy, int64_t thread, int64_t /*all*/) {
        CopyShare<P>(copy, thread);
      });
}

template <class Word>
void FillWords(RawRows out, Word word) {
  auto* const words = reinterpret_cast<Word*>(out.data);
  Launch(out.rows, [=] SPARSEFLUID_DEVICE(int64_t i) { words[i] = word; });
}

// Where each section ends in a list sorted by section.
void FindSectionEnds(Span<const uint64_t> sections, Span<int64_t> ends) {
  Launch(ends.size, [=] SPARSEFLUID_DEVICE(int64_t section) {
    int64_t low = 0;
    for (int64_t high = sections.size; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (sections[middle] <= static_cast<uint64_t>(section)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    ends[section] = low;
  });
}

class CudaRowKernels final : public RowKernels {
 public:
  void CheckRange(Span<const int64_t> ids, Padding padding, const int64_t* rows, int64_t limit,
                  FaultSink sink) const override {
    Launch(ids.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      if (!InRange(rows[i], limit) && !padding.Is(ids[i])) sink.Report(i, ids[i]);
    });
  }

  void JoinIds(Span<const Span<const int64_t>> lists, Padding padding,
               int64_t* out) const override {
    using Ids = Span<const int64_t>;
    LaunchOverParts(lists, std::mem_fn(&Ids::size),
                    [=] SPARSEFLUID_DEVICE(Ids ids, int64_t i, int64_t all) {
                      out[all] = padding.Is(ids[i]) ? kNoSlot : ids[i];
                    });
  }

  void Gather(ConstRawRows table, Span<const int64_t> rows, RawRows out) const override {
    AccessWidth().Allow(table).Allow(out).DispatchRaw(
        [&]<class P>(P) { GatherPacks(Packed<const P>(table), rows, Packed<P>(out).data); });
  }

  void FindSorted(Span<const int64_t> ascending, Span<const int64_t> ids,
                  int64_t* positions) const override {
    Launch(ids.size,
           [=] SPARSEFLUID_DEVICE(int64_t i) { positions[i] = PositionAmong(ids[i], ascending); });
  }

  int64_t SkipPadding(Span<const int64_t> ids, Padding padding, int64_t* positions) const override {
    PrefixCount kept(ids.size);
    const int64_t* const rank =
        kept.Of([=] SPARSEFLUID_DEVICE(int64_t i) { return !padding.Is(ids[i]); });
    Launch(ids.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      if (rank[i] != rank[i + 1]) positions[rank[i]] = i;
    });
    return ReadBack(CurrentPlace(), rank + ids.size);
  }

  void GroupBySection(Span<const int64_t> ids, Span<const int64_t> host_ends, int64_t* positions,
                      int64_t* rebased, int64_t* host_counts) const override {
    const int64_t bytes = host_ends.size * int64_t{sizeof(int64_t)};
    const auto ends_memory = DeviceScratch<int64_t>(host_ends.size);
    const Span<int64_t> ends = ends_memory.span();
    gpu::Copy(ends.data, host_ends.data, bytes);

    const auto work = DeviceScratch<uint64_t>(3 * ids.size);
    uint64_t* const sections = work.data();
    uint64_t* const origins = sections + ids.size;
    uint64_t* const sorted = origins + ids.size;
    Launch(ids.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      sections[i] = SectionOf(ids[i], ends.data, ends.size);
      origins[i] = i;
    });
    SortPairs(sections, origins, ids.size, std::bit_width<uint64_t>(ends.size - 1), sorted,
              reinterpret_cast<uint64_t*>(positions));
    Launch(ids.size, [=] SPARSEFLUID_DEVICE(int64_t i) {
      const auto section = static_cast<int64_t>(sorted[i]);
      rebased[i] = ids[positions[i]] - (section > 0 ? ends[section - 1] : 0);
    });

    FindSectionEnds({sorted, ids.size}, ends);
    gpu::Copy(host_counts, ends.data, bytes);
    std::adjacent_difference(host_counts, host_counts + ends.size, host_counts);
  }

  void CopyColumns(Span<const ColumnCopy> copies) const override {
    AccessWidth access;
    for (const ColumnCopy& copy : copies) access.Allow(copy.from).Allow(copy.to).Allow(copy.bytes);
    access.DispatchRaw([&]<class P>(P) { CopyPacks<P>(copies); });
  }

  void Fill(RawRows out, uint64_t bits) const override {
    if (out.width == sizeof bits) return FillWords(out, bits);
    if (out.width == 1) return FillWords(out, static_cast<uint8_t>(bits));
    FillWords(out, static_cast<uint32_t>(bits));
  }

  void Widen(Span<const int32_t> ids, int64_t* out) const override {
    Launch(ids.size, [=] SPARSEFLUID_DEVICE(int64_t i) { out[i] = ids[i]; });
  }
};

}  // namespace

std::unique_ptr<RowKernels> NewRowKernels() { return std::make_unique<CudaRowKernels>(); }

}  // namespace sparsefluid::kernels::cuda
