// The inner products of queries with items. A score's terms are added in the order of the columns
// whatever the tile, where cuBLAS would round it differently in batches of different sizes.
#pragma once

#include <cmath>

#include "paddle/kernels/cuda/blocks.cuh"

namespace sparsefluid::kernels::cuda {

// A block copies a few columns of a tile's rows to shared memory at a time. Its threads form a
// grid, `QueryThreads` high, and each keeps `Queries` by `Items` scores in registers.
template <class T, int QueryThreads, int Queries, int Items>
struct ScoreTiles {
  using Vector = WidePack<T>;
  static constexpr int kItemThreads = kBlockThreads / QueryThreads;
  static constexpr int kQueries = QueryThreads * Queries;
  static constexpr int kItems = kItemThreads * Items;
  static constexpr int kVectors = 8;  // A row's part is one line of the cache.
  static constexpr int kDepth = kVectors * Vector::kCount;

  // One more vector in a row spreads the rows over the banks.
  struct Shared {
    Vector queries[kQueries][kVectors + 1];
    Vector items[kItems][kVectors + 1];
  };
  struct Own {
    T scores[Queries][Items];
  };

  Matrix<const T> queries, items;
  T* scores;
  bool is_aligned;  // Every row starts on a vector's boundary.

  static void Run(Matrix<const T> queries, Matrix<const T> items, T* scores) {
    const bool is_aligned = AccessWidth().Allow(queries).Allow(items).is_widest();
    LaunchBlocks(CeilDiv(queries.rows, kQueries) * CeilDiv(items.rows, kItems),
                 ScoreTiles{queries, items, scores, is_aligned});
  }

  // Neighbouring blocks take the same items, which are then read from memory once.
  template <class Block>
  SPARSEFLUID_DEVICE void operator()(int64_t number, Block& block) const {
    const int64_t query_tiles = CeilDiv(queries.rows, kQueries);
    const int64_t first_query = number % query_tiles * kQueries;
    const int64_t first_item = number / query_tiles * kItems;
    Shared& shared = block.shared;
    for (int64_t left = 0; left < items.width; left += kDepth) {
      block.Phase([&](int thread, Own& /*own*/) {
        Stage(thread, queries, first_query, left, shared.queries);
        Stage(thread, items, first_item, left, shared.items);
      });
      const auto depth = static_cast<int>(std::min<int64_t>(+kDepth, items.width - left));
      block.Phase([&](int thread, Own& own) {
        SPARSEFLUID_ROLLED
        for (int at = 0; at * Vector::kCount < depth; ++at) AddTerms(thread, own, shared, at);
      });
    }
    block.Phase([&](int thread, Own& own) {
      Repeat<Queries>([&](int i) {
        const int64_t query = first_query + QueryOf(thread, i);
        if (query >= queries.rows) return;
        T* const row = scores + query * items.rows + first_item;
        Repeat<Items>([&](int j) {
          const int item = ItemOf(thread, j);
          if (item < items.rows - first_item) row[item] = own.scores[i][j];
        });
      });
    });
  }

 private:
  SPARSEFLUID_DEVICE static int QueryOf(int thread, int i) {
    return thread / kItemThreads + i * QueryThreads;
  }
  SPARSEFLUID_DEVICE static int ItemOf(int thread, int j) {
    return thread % kItemThreads + j * kItemThreads;
  }

  // Copies kDepth columns from `left` on, with zeros beyond the edges.
  template <int Rows>
  SPARSEFLUID_DEVICE void Stage(int thread, Matrix<const T> from, int64_t first, int64_t left,
                                Vector (&to)[Rows][kVectors + 1]) const {
    constexpr int kStep = kBlockThreads / kVectors;
    constexpr int kTurns = (Rows + kStep - 1) / kStep;
    const int row = thread / kVectors;
    if (row >= Rows) return;
    const int64_t column = left + thread % kVectors * Vector::kCount;
    const int64_t rows_left = column < from.width ? from.rows - first - row : 0;
    const auto source = [&](int turn) { return from.row(first + row + turn * kStep) + column; };
    Vector loaded[kTurns] = {};
    if (is_aligned) {
      Repeat<kTurns>([&](int turn) {
        if (turn * kStep < rows_left) loaded[turn] = *reinterpret_cast<const Vector*>(source(turn));
      });
    } else {
      Repeat<kTurns>([&](int turn) {
        Repeat<Vector::kCount>([&](int d) {
          if (turn * kStep < rows_left && column + d < from.width)
            loaded[turn].values[d] = source(turn)[d];
        });
      });
    }
    Repeat<kTurns>([&](int turn) { to[row + turn * kStep][thread % kVectors] = loaded[turn]; });
  }

  SPARSEFLUID_DEVICE static void AddTerms(int thread, Own& own, const Shared& shared, int at) {
    Vector ys[Items];
    Repeat<Items>([&](int j) { ys[j] = shared.items[ItemOf(thread, j)][at]; });
    Repeat<Queries>([&](int i) {
      const Vector x = shared.queries[QueryOf(thread, i)][at];
      Repeat<Vector::kCount>([&](int d) {
        Repeat<Items>([&](int j) {
          own.scores[i][j] = std::fma(x.values[d], ys[j].values[d], own.scores[i][j]);
        });
      });
    });
  }
};

// Sets `scores` to [queries, items]. With few queries the time goes on reading the items, and a
// thread takes one of them. With many it goes on arithmetic, and a square tile has the fewest
// loads.
template <class T>
void ScoreInTiles(Matrix<const T> queries, Matrix<const T> items, T* scores) {
  constexpr int kSide = 32 / sizeof(T);
  using Square = ScoreTiles<T, 16, kSide, kSide>;
  if (2 * queries.rows > Square::kQueries) return Square::Run(queries, items, scores);
  if (queries.rows > 2) return ScoreTiles<T, 1, 8, 1>::Run(queries, items, scores);
  ScoreTiles<T, 1, 2, 1>::Run(queries, items, scores);
}

}  // namespace sparsefluid::kernels::cuda
