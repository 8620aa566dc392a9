// Adds up runs of rows: those of one id, or of one bag. A long run is cut, from its start, into
// pieces that are added side by side and then in order. So work stays balanced under skew, nothing
// needs a float atomic, and a sum's bits depend on no other run.
//
// A source of runs has a `size` in rows, StartOf(i) and EndOf(i) for the run that position i is in,
// MayBeLong(i, length), which is false only if that run has at most `length` rows, and PackAt<P>(i,
// lane).
#pragma once

#include "paddle/kernels/cuda/gather.cuh"

namespace sparsefluid::kernels::cuda {

inline constexpr int64_t kPieceRows = 32;
// The sums of 32 pieces are added into that of a stretch, and those of the stretches into the
// run's.
inline constexpr int64_t kStretchRows = 32 * kPieceRows;

// Adds load(i) for every `step`th i of [begin, end), in order but with several loads in flight.
template <class P, class Load>
SPARSEFLUID_HOST_DEVICE P SumInOrder(int64_t begin, int64_t end, int64_t step, const Load& load) {
  P sum = load(begin);
  int64_t i = begin + step;
  for (; i + (kRowsInFlight - 1) * step < end; i += kRowsInFlight * step) {
    P packs[kRowsInFlight];
    for (int k = 0; k < kRowsInFlight; ++k) packs[k] = load(i + k * step);
    for (const P& pack : packs) sum += pack;
  }
  for (; i < end; i += step) sum += load(i);
  return sum;
}

// The sums of the spans, pieces or stretches, into which long runs are cut. In each aligned block
// of a span's length, at most one long run begins and at most one later span does: two cells a
// block hold them all.
template <class P, class Source>
struct SpanSums {
  Source runs;
  Matrix<P> pieces, stretches;

  // Returns the sum of [begin, end) in the run at `start`. The shorter spans must have been added.
  SPARSEFLUID_HOST_DEVICE P Sum(int64_t start, int64_t begin, int64_t end, int64_t lane) const {
    if (end - begin <= kPieceRows) {
      return SumInOrder<P>(begin, end, 1,
                           [&](int64_t i) { return runs.template PackAt<P>(i, lane); });
    }
    const bool by_piece = end - begin <= kStretchRows;
    const Matrix<P> cells = by_piece ? pieces : stretches;
    return SumInOrder<P>(begin, end, by_piece ? kPieceRows : kStretchRows, [&](int64_t i) {
      const int64_t block = by_piece ? i / kPieceRows : i / kStretchRows;
      return cells.row(2 * block + (i == start ? 1 : 0))[lane];
    });
  }
};

template <int64_t Span, class P, class Source>
void SumSpans(SpanSums<P, Source> sums, Matrix<P> cells) {
  if (sums.runs.size <= Span) return;
  Launch(cells.rows * cells.width, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const Source& runs = sums.runs;
    const int64_t cell = thread / cells.width;
    const int64_t block = cell / 2 * Span;
    const bool begins_run = cell % 2 == 1;
    const int64_t inside = begins_run ? std::min(block + Span, runs.size) - 1 : block;
    if (!runs.MayBeLong(inside, Span)) return;
    const int64_t start = runs.StartOf(inside);
    if (begins_run != (start >= block)) return;
    const int64_t end = runs.EndOf(inside);
    const int64_t begin = begins_run ? start : start + RoundUp(block - start, Span);
    if (begin >= end || end - start <= Span) return;
    cells.data[thread] = sums.Sum(start, begin, std::min(begin + Span, end), thread % cells.width);
  });
}

// Queues the sums of the long runs' spans, and owns their memory.
template <class P, class Source>
class LongRuns {
 public:
  LongRuns(const Source& runs, int64_t lanes)
      : memory_(
            DeviceScratch<P>((CellsFor(runs, kPieceRows) + CellsFor(runs, kStretchRows)) * lanes)),
        sums_{runs, {memory_.data(), CellsFor(runs, kPieceRows), lanes}} {
    sums_.stretches = {sums_.pieces.row(sums_.pieces.rows), CellsFor(runs, kStretchRows), lanes};
    SumSpans<kPieceRows>(sums_, sums_.pieces);
    SumSpans<kStretchRows>(sums_, sums_.stretches);
  }

  const SpanSums<P, Source>& sums() const { return sums_; }

 private:
  static int64_t CellsFor(const Source& runs, int64_t span) { return 2 * CeilDiv(runs.size, span); }

  Scratch<P> memory_;
  SpanSums<P, Source> sums_;
};

// Calls consume(start, key, lane, sum) for each pack of the sum of each run whose key is at most
// `last_key`. The source must have the keys of a Runs.
template <class P, class Source, class Consume>
void ForEachSum(Source runs, uint64_t last_key, int64_t lanes, Consume consume) {
  const LongRuns<P, Source> long_runs(runs, lanes);
  const SpanSums<P, Source> sums = long_runs.sums();

  // Under skew few positions start a run. So threads that fill the chip a few times over take
  // several each, rather than most find nothing to do.
  const int64_t each = std::clamp<int64_t>(runs.size * lanes >> 21, 1, 16);
  Launch(CeilDiv(runs.size, each) * lanes, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t lane = thread % lanes;
    const int64_t first = thread / lanes * each;
    const int64_t last = std::min(first + each, sums.runs.size);
    if (!sums.runs.StartsAt(first) && sums.runs.KeyAt(first) == sums.runs.KeyAt(last - 1)) return;
    int64_t start = first;
    while (!sums.runs.StartsAt(start)) ++start;
    for (int64_t end = 0; start < last; start = end) {
      const uint64_t key = sums.runs.KeyAt(start);
      if (key > last_key) return;
      end = sums.runs.EndOf(start);
      consume(start, key, lane, sums.Sum(start, start, end, lane));
    }
  });
}

}  // namespace sparsefluid::kernels::cuda
