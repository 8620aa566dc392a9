// A search takes the items in rounds. Each scores its items, picks the best k of each segment of a
// query's scores, and merges those into the query's heap. Nothing waits for the device.
#pragma once

#include "paddle/kernels/cuda/retrieval/score_tiles.cuh"
#include "paddle/kernels/cuda/retrieval/selection.cuh"

namespace sparsefluid::kernels::cuda {

// The lists of a Selection that are segments of a round's scores, a query's after one another.
template <class T>
struct ScoreSegments {
  Search<T> search;
  Matrix<const T> scores;
  int64_t first_query, first_item;
  int64_t segments, length;

  struct List {
    const Search<T>& search;
    int64_t query, first_item;
    const T* scores;
    int64_t size;

    // A segment then keeps only what the query's heap would take.
    SPARSEFLUID_DEVICE Match<T> Start(int64_t /*j*/) const { return search.BestOf(query).worst(); }
    SPARSEFLUID_DEVICE T Load(int64_t j) const { return scores[j]; }
    SPARSEFLUID_DEVICE bool MayBeat(T score, const Match<T>& bar) const {
      return !(score < bar.threshold());
    }
    SPARSEFLUID_DEVICE Match<T> MatchOf(int64_t j) const {
      const Match<T> match = search.MatchOf(first_item + j, scores[j]);
      return search.Excludes(query, match.key) ? Match<T>{} : match;
    }
  };
  SPARSEFLUID_DEVICE List ListOf(int64_t i) const {
    const int64_t row = i / segments;
    const int64_t begin = i % segments * length;
    return {search, first_query + row, first_item + begin, scores.row(row) + begin,
            std::min(length, scores.width - begin)};
  }
};

// The lists of a Selection that are what each query's segments kept.
template <class T>
struct SegmentWinners {
  Matrix<Match<T>> heaps, winners;

  struct List {
    const Match<T>* heap;
    const Match<T>* winners;
    int64_t size;

    SPARSEFLUID_DEVICE Match<T> Start(int64_t j) const { return heap[j]; }
    SPARSEFLUID_DEVICE auto Load(int64_t j) const { return winners[j].rank; }
    SPARSEFLUID_DEVICE bool MayBeat(typename Match<T>::Rank rank, const Match<T>& bar) const {
      return rank >= bar.rank;
    }
    SPARSEFLUID_DEVICE Match<T> MatchOf(int64_t j) const { return winners[j]; }
  };
  SPARSEFLUID_DEVICE List ListOf(int64_t i) const {
    return {heaps.row(i), winners.row(i), winners.width};
  }
};

template <class T>
void SearchRound(const Search<T>& search, int64_t first_query, int64_t queries, int64_t first_item,
                 int64_t items) {
  constexpr int64_t kBlocksWanted = 512;  // About four for each processor of a large GPU.
  const int64_t width = search.items.width;
  const auto scores = DeviceScratch<T>(queries * items);
  ScoreInTiles<T>({search.queries.row(first_query), queries, width},
                  {search.items.row(first_item), items, width}, scores.data());

  // A segment much shorter than this would leave most of the work to the merge's one block.
  const int64_t k = search.best.width;
  const int64_t shortest = std::max<int64_t>(4096, 32 * k);
  const int64_t length = std::max(shortest, CeilDiv(items, CeilDiv(kBlocksWanted, queries)));
  const int64_t segments = CeilDiv(items, length);
  const auto winners = DeviceScratch<Match<T>>(queries * segments * k);
  Selection<T, ScoreSegments<T>>::Run(
      {search, {scores.data(), queries, items}, first_query, first_item, segments, length},
      {winners.data(), queries * segments, k});

  const Matrix<Match<T>> heaps{search.best.row(first_query), queries, k};
  Selection<T, SegmentWinners<T>>::Run({heaps, {winners.data(), queries, segments * k}}, heaps);
}

template <class T>
void SearchInRounds(const Search<T>& search) {
  constexpr int64_t kMostQueries = 1024;
  constexpr int64_t kMostScores = (128 << 20) / sizeof(T);
  for (int64_t query = 0; query < search.queries.rows; query += kMostQueries) {
    const int64_t queries = std::min(kMostQueries, search.queries.rows - query);
    const int64_t most_items = RoundUp(kMostScores / queries, kBlockThreads);
    for (int64_t item = 0; item < search.items.rows; item += most_items)
      SearchRound(search, query, queries, item, std::min(most_items, search.items.rows - item));
  }
}

}  // namespace sparsefluid::kernels::cuda
