// Attention in tiles, as in FlashAttention. A block owns some rows of a result, and goes through
// the tiles of the other side. The gradient has one kernel for the queries and one for the keys
// and values, so that no two blocks add to one number.
#pragma once

#include <cmath>
#include <limits>

#include "paddle/kernels/cuda/blocks.cuh"
#include "paddle/kernels/math/softmax/attention.h"

namespace sparsefluid::kernels::cuda {

// A block's threads form a square. Each has kEach rows of a tile, and in those kEach of its scores
// and `Columns` of its sums.
template <class T, int Columns>
struct AttentionTiles {
  static constexpr int kSide = 16;
  static constexpr int kEach = 16 / sizeof(T);
  static constexpr int kTile = kSide * kEach;
  static constexpr int kDepth = kTile / 2;  // Of the parts that an inner product is taken in.
  static constexpr int kSumWidth = kSide * Columns;
  using Vector = Pack<T, kEach>;
  using Scores = T[kEach][kEach];
  using Sums = T[kEach][Columns];

  // One more pack in a row spreads the rows over the banks.
  struct Shared {
    union {
      Vector factors[2][kTile][kDepth / kEach + 1];
      Pack<T, Columns> rows[kTile][kSide];
    };
    Vector weights[kTile][kSide + 1];
    Vector partials[kTile][kSide / kEach + 1];
  };
  struct Own {
    Scores scores, score_grads;
    Sums sums, value_sums;
    T largest[kEach], total[kEach];
  };

  // Consecutive rows of a head. Each method is for one thread.
  struct Rows {
    int64_t first;
    int count;

    SPARSEFLUID_DEVICE Rows(int64_t begin, int64_t end)
        : first(begin), count(static_cast<int>(std::clamp<int64_t>(end - begin, 0, +kTile))) {}
    // Whether the thread has any of them.
    SPARSEFLUID_DEVICE bool Involve(int thread) const { return RowOf(thread, 0) < count; }
  };
  SPARSEFLUID_DEVICE static int RowOf(int thread, int i) { return thread / kSide * kEach + i; }
  SPARSEFLUID_DEVICE static int ColumnOf(int thread, int j) { return thread % kSide + j * kSide; }
  template <int Count>
  SPARSEFLUID_DEVICE static T& Entry(Pack<T, Count>* row, int column) {
    return row[column / Count].values[column % Count];
  }

  // What a block owns: some rows of a head, and in those kSumWidth columns from `left`.
  struct Share {
    Head head;
    int64_t first_row, left;
  };

  // Numbers the blocks. A ragged sequence's tiles start at its offset / kTile + its number, which
  // leaves at most one block without rows for each sequence.
  struct Grid {
    SequenceStarts starts;
    int64_t rows, parts;

    int64_t CountFor(const Attention<T>& a) const {
      const int64_t tiles = starts.offsets != nullptr
                                ? rows / kTile + a.sequences
                                : CeilDiv(starts.longest, kTile) * a.sequences;
      return rows == 0 ? 0 : tiles * a.heads * parts;
    }
    SPARSEFLUID_DEVICE Share ShareOf(const Attention<T>& a, int64_t block) const {
      const auto first_tile_of = [&](int64_t sequence) {
        return starts.offsets != nullptr ? starts[sequence] / kTile + sequence
                                         : CeilDiv(starts.longest, kTile) * sequence;
      };
      const int64_t tile = block / parts / a.heads;
      int64_t sequence = 0;
      for (int64_t count = a.sequences; count > 1; count -= count / 2)
        sequence += first_tile_of(sequence + count / 2) <= tile ? count / 2 : 0;
      return {a.HeadOf(sequence, block / parts % a.heads), (tile - first_tile_of(sequence)) * kTile,
              block % parts * kSumWidth};
    }
  };

  // Copies `Width` columns from `left` on to shared memory, with zeros beyond the edges.
  template <int Width, class To>
  SPARSEFLUID_DEVICE static void Stage(int thread, HeadRows<const T> from, Rows rows, int64_t left,
                                       To& to) {
    constexpr int kStep = kBlockThreads / Width;
    const int column = thread % Width;
    const int count = left + column < from.width ? rows.count : 0;
    const T* next = from.row(rows.first + thread / Width) + left + column;
    SPARSEFLUID_UNROLLED
    for (int turn = 0; turn < kTile / kStep; ++turn, next += kStep * from.stride) {
      const int row = thread / Width + turn * kStep;
      Entry(to[row], column) = row < count ? *next : 0;
    }
  }

  // Sets `Out` to the inner products of the block's rows of x with some rows of y.
  template <Scores Own::*Out, class Block>
  SPARSEFLUID_DEVICE static void Score(Block& block, HeadRows<const T> x, Rows own_rows,
                                       HeadRows<const T> y, Rows other_rows) {
    auto& factors = block.shared.factors;
    for (int64_t left = 0; left < x.width; left += kDepth) {
      block.Phase([&](int thread, Own& /*own*/) {
        Stage<kDepth>(thread, x, own_rows, left, factors[0]);
        Stage<kDepth>(thread, y, other_rows, left, factors[1]);
      });
      const auto depth = static_cast<int>(std::min<int64_t>(+kDepth, x.width - left));
      block.Phase([&](int thread, Own& own) {
        Scores& out = own.*Out;
        if (left == 0) ForEachScore([&](int i, int j) { out[i][j] = 0; });
        if (!own_rows.Involve(thread)) return;
        for (int at = 0; at * kEach < depth; ++at) {
          Vector xs[kEach];
          Vector ys[kEach];
          ForEachRow([&](int i) {
            xs[i] = factors[0][RowOf(thread, i)][at];
            ys[i] = factors[1][ColumnOf(thread, i)][at];
          });
          ForEachScore([&](int i, int j) {
            ForEachRow(
                [&](int d) { out[i][j] = std::fma(xs[i].values[d], ys[j].values[d], out[i][j]); });
          });
        }
      });
    }
  }

  // Adds to `Out` some rows of `from`, each times its entry of `Weights`.
  template <Sums Own::*Out, Scores Own::*Weights, class Block>
  SPARSEFLUID_DEVICE static void AddWeighted(Block& block, Rows own_rows, HeadRows<const T> from,
                                             Rows other_rows, int64_t left) {
    if (left >= from.width) return;
    Shared& shared = block.shared;
    block.Phase([&](int thread, Own& own) {
      Stage<kSumWidth>(thread, from, other_rows, left, shared.rows);
      ForEachScore([&](int i, int j) {
        Entry(shared.weights[RowOf(thread, i)], ColumnOf(thread, j)) = (own.*Weights)[i][j];
      });
    });
    block.Phase([&](int thread, Own& own) {
      if (!own_rows.Involve(thread)) return;
      Sums& out = own.*Out;
      for (int at = 0; at * kEach < other_rows.count; ++at) {
        Vector weights[kEach];
        Pack<T, Columns> rows[kEach];
        ForEachRow([&](int i) {
          weights[i] = shared.weights[RowOf(thread, i)][at];
          rows[i] = shared.rows[at * kEach + i][thread % kSide];
        });
        ForEachScore([&](int i, int k) {
          ForEachColumn([&](int c) {
            out[i][c] = std::fma(weights[i].values[k], rows[k].values[c], out[i][c]);
          });
        });
      }
    });
  }

  // Writes a thread's row i of `sums`, times `factor`.
  SPARSEFLUID_DEVICE static void Write(int thread, const Sums& sums, int i, T factor,
                                       HeadRows<T> to, Rows rows, int64_t left) {
    if (RowOf(thread, i) >= rows.count) return;
    ForEachColumn([&](int c) {
      const int64_t column = left + thread % kSide * Columns + c;
      if (column < to.width) to.row(rows.first + RowOf(thread, i))[column] = sums[i][c] * factor;
    });
  }

  template <class F>
  SPARSEFLUID_DEVICE static void ForEachRow(const F& f) {
    Repeat<kEach>(f);
  }
  template <class F>
  SPARSEFLUID_DEVICE static void ForEachColumn(const F& f) {
    Repeat<Columns>(f);
  }
  template <class F>
  SPARSEFLUID_DEVICE static void ForEachScore(const F& f) {
    ForEachRow([&](int i) { ForEachRow([&](int j) { f(i, j); }); });
  }

  struct Forward {
    using Shared = AttentionTiles::Shared;
    using Own = AttentionTiles::Own;

    Attention<T> a;
    AttentionResults<T> results;
    Grid grid;

    template <class Block>
    SPARSEFLUID_DEVICE void operator()(int64_t number, Block& block) const {
      const Share share = grid.ShareOf(a, number);
      const Head& head = share.head;
      const Rows queries(share.first_row, head.queries);
      if (queries.count == 0) return;
      auto& partials = block.shared.partials;
      const int64_t seen = head.KeysSeenBefore(queries.first + queries.count);
      for (int64_t key = 0; key < seen; key += kTile) {
        const Rows keys(key, seen);
        Score<&Own::scores>(block, head.OfQueries(a.queries), queries, head.OfKeys(a.keys), keys);
        block.Phase([&](int thread, Own& own) {
          ForEachRow([&](int i) {
            const int visible =
                Rows(key, head.KeysSeenBefore(queries.first + RowOf(thread, i) + 1)).count;
            T largest = key == 0 ? std::numeric_limits<T>::lowest() : own.largest[i];
            ForEachRow([&](int j) {
              T& score = own.scores[i][j];
              score = ColumnOf(thread, j) < visible ? score * a.scale
                                                    : -std::numeric_limits<T>::infinity();
              largest = std::fmax(largest, score);
            });
            Entry(partials[RowOf(thread, i)], thread % kSide) = largest;
          });
        });
        block.Phase([&](int thread, Own& own) {
          ForEachRow([&](int i) {
            T largest = std::numeric_limits<T>::lowest();
            Repeat<kSide>(
                [&](int k) { largest = std::fmax(largest, Entry(partials[RowOf(thread, i)], k)); });
            const T shrink = key == 0 ? 0 : std::exp(own.largest[i] - largest);
            own.largest[i] = largest;
            own.total[i] *= shrink;
            ForEachColumn([&](int c) { own.sums[i][c] *= shrink; });
            ForEachRow([&](int j) {
              own.total[i] += own.scores[i][j] = std::exp(own.scores[i][j] - largest);
            });
          });
        });
        AddWeighted<&Own::sums, &Own::scores>(block, queries, head.OfKeys(a.values), keys,
                                              share.left);
      }

      block.Phase([&](int thread, Own& own) {
        ForEachRow(
            [&](int i) { Entry(partials[RowOf(thread, i)], thread % kSide) = own.total[i]; });
      });
      block.Phase([&](int thread, Own& own) {
        ForEachRow([&](int i) {
          const int row = RowOf(thread, i);
          T total = 0;
          Repeat<kSide>([&](int k) { total += Entry(partials[row], k); });
          Write(thread, own.sums, i, total == 0 ? 0 : 1 / total, head.OfQueries(results.out),
                queries, share.left);
          if (share.left > 0 || thread % kSide > 0 || row >= queries.count) return;
          *head.OfQueries(results.log_sums).row(queries.first + row) =
              total == 0 ? 0 : own.largest[i] + std::log(total);
        });
      });
    }
  };

  template <bool OwnsKeys>
  struct Backward {
    using Shared = AttentionTiles::Shared;
    using Own = AttentionTiles::Own;

    Attention<T> a;
    AttentionGrads<T> grads;
    Grid grid;

    template <class Block>
    SPARSEFLUID_DEVICE void operator()(int64_t number, Block& block) const {
      const Share share = grid.ShareOf(a, number);
      const Head& head = share.head;
      const Rows rows(share.first_row, OwnsKeys ? head.keys : head.queries);
      if (rows.count == 0) return;
      const HeadRows<const T> queries = head.OfQueries(a.queries);
      const HeadRows<const T> upstream = head.OfQueries(grads.out);
      const HeadRows<const T> keys = head.OfKeys(a.keys);
      const HeadRows<const T> values = head.OfKeys(a.values);
      const int64_t end = OwnsKeys ? head.queries : head.KeysSeenBefore(rows.first + rows.count);
      for (int64_t at = OwnsKeys ? head.FirstToSee(rows.first) : 0; at < end; at += kTile) {
        const Rows others(at, end);
        Score<&Own::scores>(block, OwnsKeys ? keys : queries, rows, OwnsKeys ? queries : keys,
                            others);
        Score<&Own::score_grads>(block, OwnsKeys ? values : upstream, rows,
                                 OwnsKeys ? upstream : values, others);
        block.Phase([&](int thread, Own& own) {
          Weigh(thread, own, head, OwnsKeys ? others : rows, OwnsKeys ? rows : others);
        });
        AddWeighted<&Own::sums, &Own::score_grads>(block, rows, OwnsKeys ? queries : keys, others,
                                                   share.left);
        if (OwnsKeys)
          AddWeighted<&Own::value_sums, &Own::scores>(block, rows, upstream, others, share.left);
      }
      block.Phase([&](int thread, Own& own) {
        const HeadRows<T> to = OwnsKeys ? head.OfKeys(grads.keys) : head.OfQueries(grads.queries);
        ForEachRow([&](int i) {
          Write(thread, own.sums, i, a.scale, to, rows, share.left);
          if (OwnsKeys)
            Write(thread, own.value_sums, i, 1, head.OfKeys(grads.values), rows, share.left);
        });
      });
    }

    // Turns the scores into probabilities, and the gradients of those into the scores' gradients.
    SPARSEFLUID_DEVICE void Weigh(int thread, Own& own, const Head& head, Rows queries,
                                  Rows keys) const {
      ForEachRow([&](int q) {
        const int row = OwnsKeys ? ColumnOf(thread, q) : RowOf(thread, q);
        const bool exists = row < queries.count;
        const int64_t query = queries.first + (exists ? row : 0);
        const int visible = exists ? Rows(keys.first, head.KeysSeenBefore(query + 1)).count : 0;
        const T log_sum = *head.OfQueries(grads.log_sums).row(query);
        const T expected = *head.OfQueries(grads.expected).row(query);
        ForEachRow([&](int k) {
          const bool sees = (OwnsKeys ? RowOf(thread, k) : ColumnOf(thread, k)) < visible;
          T& score = OwnsKeys ? own.scores[k][q] : own.scores[q][k];
          T& grad = OwnsKeys ? own.score_grads[k][q] : own.score_grads[q][k];
          score = sees ? std::exp(score * a.scale - log_sum) : 0;
          grad = sees ? score * (grad - expected) : 0;
        });
      });
    }
  };

  static void Run(const Attention<T>& a, const AttentionResults<T>& results, int64_t width) {
    const Grid grid{a.query_starts, a.queries.rows, CeilDiv(width, kSumWidth)};
    LaunchBlocks(grid.CountFor(a), Forward{a, results, grid});
  }

  static void Run(const Attention<T>& a, const AttentionGrads<T>& grads, int64_t width) {
    const Grid of_queries{a.query_starts, a.queries.rows,
                          CeilDiv(a.keys.width / a.heads, kSumWidth)};
    LaunchBlocks(of_queries.CountFor(a), Backward<false>{a, grads, of_queries});
    const Grid of_keys{a.key_starts, a.keys.rows, CeilDiv(width, kSumWidth)};
    LaunchBlocks(of_keys.CountFor(a), Backward<true>{a, grads, of_keys});
  }
};

// `width` is that of a head in the widest of the outputs.
template <class T, class Outputs>
void AttendInTiles(const Attention<T>& attention, const Outputs& outputs, int64_t width) {
  if constexpr (std::is_same_v<T, float>) {
    if (width <= 16) return AttentionTiles<T, 1>::Run(attention, outputs, width);
    if (width > 32) return AttentionTiles<T, 4>::Run(attention, outputs, width);
  }
  AttentionTiles<T, 2>::Run(attention, outputs, width);
}

}  // namespace sparsefluid::kernels::cuda
