// A task takes a block of queries through a segment of the items. It transposes a panel of items
// into the cache, runs the matrix product's tiles down the queries, and tests each tile's scores
// against the queries' thresholds at once. So the items are read once, and few scores meet a heap.
#include "paddle/kernels/cpu/retrieval/search.h"

#include "paddle/kernels/cpu/product_tile.h"
#include "paddle/platform/memory/allocator.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::kernels::cpu {
namespace {

constexpr int64_t kMostQueries = 40 * kTileRows;  // Of a block, which the cache must keep.

// A bit for each lane that is not below the threshold, which a NaN is not.
template <class T>
[[gnu::always_inline]] inline uint64_t LanesNotBelow(Vector<T> scores, Vector<T> threshold) {
  [[maybe_unused]] constexpr bool kIsSingle = sizeof(T) == sizeof(float);
#if defined(__AVX512F__)
  if constexpr (kIsSingle) return _mm512_cmp_ps_mask(scores, threshold, _CMP_NLT_UQ);
  if constexpr (!kIsSingle) return _mm512_cmp_pd_mask(scores, threshold, _CMP_NLT_UQ);
#elif defined(__AVX2__)
  if constexpr (kIsSingle) return _mm256_movemask_ps(_mm256_cmp_ps(scores, threshold, _CMP_NLT_UQ));
  if constexpr (!kIsSingle)
    return _mm256_movemask_pd(_mm256_cmp_pd(scores, threshold, _CMP_NLT_UQ));
#elif defined(__SSE2__)
  if constexpr (kIsSingle) return _mm_movemask_ps(_mm_cmpnlt_ps(scores, threshold));
  if constexpr (!kIsSingle) return _mm_movemask_pd(_mm_cmpnlt_pd(scores, threshold));
#else
  uint64_t lanes = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane)
    lanes |= uint64_t{!(scores[lane] < threshold[lane])} << lane;
  return lanes;
#endif
}

template <class T>
class BlockSearch {
 public:
  // `heaps` has a row for each query from `first_query` on.
  BlockSearch(const Search<T>& search, int64_t first_query, Matrix<Match<T>> heaps)
      : search_(search),
        first_query_(first_query),
        heaps_(heaps),
        panel_(CPUPlace(), search.items.width * kColumns) {
    for (int64_t q = 0; q < heaps.rows; ++q) thresholds_[q] = heaps.row(q)->threshold();
  }

  void OfferItems(int64_t begin, int64_t end) {
    const int64_t depth = search_.items.width;
    Tile<T> tile{
        .y = {panel_.data(), 1, kColumns}, .depth = depth, .out = scores_, .out_stride = kColumns};
    for (int64_t first = begin; first < end; first += kColumns) {
      tile.columns = std::min(kColumns, end - first);
      PackPanel(first, tile.columns);
      const uint64_t present = ~uint64_t{0} >> (64 - tile.columns);
      for (int64_t top = 0; top < heaps_.rows; top += kTileRows) {
        tile.x = {search_.queries.row(first_query_ + top), depth, 1};
        tile.rows = std::min<int64_t>(kTileRows, heaps_.rows - top);
        MultiplyTile<false>(tile);
        for (int64_t r = 0; r < tile.rows; ++r) {
          const T* const scores = scores_ + r * kColumns;
          const uint64_t passed = ColumnsNotBelow(scores, thresholds_[top + r]) & present;
          if (passed != 0) OfferColumns(top + r, first, scores, passed);
        }
      }
    }
  }

 private:
  static constexpr int64_t kColumns = kTileColumns<T>;
  static constexpr int64_t kBytesAhead = 16 << 10;

  // The transposition reads in an order that the hardware cannot foresee, hence the prefetch.
  void PackPanel(int64_t first, int64_t count) const {
    const Matrix<const T>& items = search_.items;
    const auto* const last = reinterpret_cast<const char*>(items.row(items.rows));
    for (int64_t j = 0; j < count; j += kLanes<T>) {
      const int64_t lines = std::min<int64_t>(kLanes<T>, count - j);
      const auto* const start = reinterpret_cast<const char*>(items.row(first + j));
      const int64_t end =
          std::min<int64_t>(kBytesAhead + lines * items.width * sizeof(T), last - start);
      for (int64_t at = kBytesAhead; at < end; at += kLineBytes)
        __builtin_prefetch(start + at, 0, 2);
      Pack<T>({items.row(first + j), items.width, 1}, lines, items.width, panel_.data() + j,
              kColumns);
    }
  }

  static uint64_t ColumnsNotBelow(const T* scores, T threshold) {
    uint64_t columns = 0;
    for (int64_t j = 0; j < kColumns; j += kLanes<T>)
      columns |= LanesNotBelow<T>(Load<kLanes<T>>(scores + j), InEveryLane(threshold)) << j;
    return columns;
  }

  [[gnu::noinline]] void OfferColumns(int64_t q, int64_t first, const T* scores, uint64_t columns) {
    const BestItems<T> heap{heaps_.row(q), heaps_.width};
    for (; columns != 0; columns &= columns - 1) {
      const int j = std::countr_zero(columns);
      search_.Offer(first_query_ + q, first + j, scores[j], heap);
    }
    thresholds_[q] = heap.worst().threshold();
  }

  const Search<T> search_;
  const int64_t first_query_;
  const Matrix<Match<T>> heaps_;
  const Scratch<T> panel_;
  T thresholds_[kMostQueries];
  alignas(kLineBytes) T scores_[kTileRows * kColumns] = {};
};

}  // namespace

template <class T>
void SearchInTiles(const Search<T>& search) {
  const int64_t queries = search.queries.rows;
  const int64_t items = search.items.rows;
  const int64_t k = search.best.width;

  // Each segment fills heaps of its own, and each block packs the items again, so there are no more
  // of either than balance needs.
  const int64_t wanted = ThreadCount() > 1 ? 4 * ThreadCount() : 1;
  const int64_t segments = std::clamp<int64_t>(items / std::max<int64_t>(2048, 128 * k), 1,
                                               CeilDiv(wanted, CeilDiv(queries, kMostQueries)));
  const int64_t length = RoundUp(CeilDiv(items, segments), kTileColumns<T>);
  const int64_t least_blocks = std::max(CeilDiv(queries, kMostQueries), wanted / segments);
  const int64_t height = std::clamp<int64_t>(RoundUp(CeilDiv(queries, least_blocks), kTileRows),
                                             4 * kTileRows, kMostQueries);

  const Scratch<Match<T>> memory(CPUPlace(), segments > 1 ? segments * queries * k : 0);
  const auto heap_of = [&](int64_t segment, int64_t query) {
    return segments > 1 ? BestItems<T>{memory.data() + (segment * queries + query) * k, k}
                        : search.BestOf(query);
  };
  ParallelFor(CeilDiv(queries, height) * segments, 1, [&](int64_t task, int64_t /*end*/) {
    const int64_t segment = task % segments;
    const int64_t top = task / segments * height;
    const int64_t rows = std::min(height, queries - top);
    for (int64_t q = top; segments > 1 && q < top + rows; ++q)
      heap_of(segment, q).StartAsPartOf(search.BestOf(q));
    BlockSearch<T>(search, top, {heap_of(segment, top).matches, rows, k})
        .OfferItems(segment * length, std::min((segment + 1) * length, items));
  });
  if (segments == 1) return;
  ParallelFor(queries, PieceFor(segments * k * 256), [&](int64_t begin, int64_t end) {
    for (int64_t q = begin; q < end; ++q) {
      for (int64_t segment = 0; segment < segments; ++segment)
        search.BestOf(q).Merge(heap_of(segment, q));
    }
  });
}

template void SearchInTiles(const Search<float>&);
template void SearchInTiles(const Search<double>&);

}  // namespace sparsefluid::kernels::cpu
