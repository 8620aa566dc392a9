#include "paddle/kernels/pool_kernels.h"

#include <algorithm>

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cpu/rows.h"
#include "paddle/platform/memory/arena.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::kernels::cpu {
namespace {

// row_at(i) is the row at position i of the lookup.
template <class T, class Width, class RowAt, class WeightAt>
[[gnu::noinline]] void PoolBags(Lookup<T> lookup, Width width, int64_t begin, int64_t end,
                                RowAt row_at, WeightAt weight_at) {
  const Span<const int64_t> offsets = lookup.bags.offsets;
  const RowsAhead announce(row_at, offsets[begin], offsets[end], width);
  for (int64_t bag = begin; bag < end; ++bag) {
    T* const out = lookup.out + bag * width;
    if (offsets[bag] == offsets[bag + 1]) {
      std::fill(out, out + width, lookup.if_empty);
      continue;
    }
    SumRows(Span<T>{out, width}, T{0}, offsets[bag], offsets[bag + 1], row_at, weight_at, announce);
    if (const T weight = lookup.bags.template Weight<T>(bag); weight != 1) {
      for (int64_t j = 0; j < width; ++j) out[j] *= weight;
    }
  }
}

// The outputs [begin, end) of one lookup.
struct Piece {
  int64_t lookup, begin, end;
};

// Cuts by rows read, not by bags, so that long bags do not unbalance the threads.
template <class T>
LocalList<Piece> CutIntoPieces(Span<const Lookup<T>> lookups, int64_t rows_per_piece) {
  LocalList<Piece> pieces;
  for (int64_t k = 0; k < lookups.size; ++k) {
    const Bags& bags = lookups[k].bags;
    for (int64_t begin = 0, end = 0; begin < lookups[k].out_rows(); begin = end) {
      end = std::min(lookups[k].out_rows(), begin + rows_per_piece);
      if (bags.pooled()) end = std::min(end, bags.BagOf(bags.offsets[begin] + rows_per_piece) + 1);
      pieces.push_back({k, begin, end});
    }
  }
  return pieces;
}

template <class Stored, class T>
void DecodeRows(Matrix<const Stored> table, Lookup<T> lookup, Piece piece, const Stored* zeros) {
  const auto row_at = [=](int64_t i) {
    return InRange(lookup.RowAt(i), table.rows) ? table.row(lookup.RowAt(i)) : zeros;
  };
  const RowPrefetcher prefetch(table.width * sizeof(Stored));
  for (int64_t i = piece.begin; i < piece.end; ++i) {
    prefetch(row_at(std::min(i + prefetch.distance(), piece.end - 1)));
    SumRows(Span<T>{lookup.out + i * table.width, table.width}, kNothing<T>, i, i + 1, row_at,
            kUnweighed, [](auto... /*stretch*/) {});
  }
}

template <class Stored, class T>
void Run(Matrix<const Stored> table, const Lookup<T>& lookup, Piece piece, const Stored* zeros) {
  const int64_t* const rows = lookup.rows.data;
  if (!lookup.bags.pooled()) {
    if constexpr (!std::is_same_v<Stored, T>) return DecodeRows(table, lookup, piece, zeros);
    const Matrix<T> out{lookup.out, lookup.rows.size, table.width};
    return GatherRows(AsRaw(table), rows, AsRaw(out), piece.begin, piece.end, zeros);
  }
  const auto row = [=](int64_t at, int64_t width) {
    return InRange(at, table.rows) ? table.data + at * width : zeros;
  };
  const auto pool = [&](auto width, auto row_at, auto weight_at) {
    PoolBags(lookup, width, piece.begin, piece.end, row_at, weight_at);
  };
  if (lookup.weights != nullptr) {
    pool(
        table.width, [=](int64_t i) { return row(rows != nullptr ? rows[i] : i, table.width); },
        [weights = lookup.weights](int64_t i) { return weights[i]; });
  } else if (rows == nullptr) {
    pool(
        table.width, [=](int64_t i) { return table.row(i); }, kUnweighed);
  } else {
    WithCommonWidth<Stored>(table.width, [&](auto width) {
      pool(
          width, [=](int64_t i) { return row(rows[i], width); }, kUnweighed);
    });
  }
}

template <class Stored, class T>
void LookUpIn(Matrix<const Stored> table, Span<const Lookup<T>> lookups) {
  const int64_t row_bytes = table.width * sizeof(T);
  int64_t rows = 0;
  for (const Lookup<T>& lookup : lookups) rows += lookup.rows.size;
  // Each piece starts with a wait for its first rows, so they are as few as balance allows.
  const int64_t least = RowsPerPiece(row_bytes);
  const LocalList<Piece> pieces =
      CutIntoPieces(lookups, rows <= least ? least : std::max(least, rows / 16 / ThreadCount()));
  const int64_t bytes_each = rows * row_bytes / std::max<int64_t>(std::ssize(pieces), 1);
  const LocalList<Stored> zeros(table.width);
  ParallelFor(std::ssize(pieces), PieceFor(bytes_each), [&](int64_t first, int64_t last) {
    for (const Piece& piece : SpanOf(pieces).Slice(first, last)) {
      Run(table, lookups[piece.lookup], piece, zeros.data());
    }
  });
}

template <class T>
class CpuPoolKernels final : public PoolKernels<T> {
 public:
  void LookUp(const StoredMatrix<T>& table, Span<const Lookup<T>> lookups) const override {
    std::visit([&](auto rows) { LookUpIn(rows, lookups); }, table);
  }

  void Spread(Bags bags, Matrix<const T> pooled, Matrix<T> rows) const override {
    const int64_t width = rows.width;
    ParallelFor(rows.rows, PieceFor(width * sizeof(T)), [=](int64_t i, int64_t end) {
      for (int64_t bag = bags.BagOf(i); i < end; ++bag) {
        const T* const source = pooled.row(bag);
        const T weight = bags.Weight<T>(bag);
        for (; i < std::min(end, bags.offsets[bag + 1]); ++i) {
          T* const row = rows.row(i);
#pragma GCC ivdep
          for (int64_t j = 0; j < width; ++j) row[j] = source[j] * weight;
        }
      }
    });
  }

  void Weigh(Bags bags, Matrix<const T> pooled, T* weighed) const override {
    ParallelFor(pooled.rows, PieceFor(pooled.width * sizeof(T)), [=](int64_t begin, int64_t end) {
      for (int64_t bag = begin; bag < end; ++bag) {
        std::transform(pooled.row(bag), pooled.row(bag + 1), weighed + bag * pooled.width,
                       [weight = bags.Weight<T>(bag)](T value) { return value * weight; });
      }
    });
  }
};

}  // namespace

template <class T>
std::unique_ptr<PoolKernels<T>> NewPoolKernels() {
  return std::make_unique<CpuPoolKernels<T>>();
}
template std::unique_ptr<PoolKernels<float>> NewPoolKernels();
template std::unique_ptr<PoolKernels<double>> NewPoolKernels();

}  // namespace sparsefluid::kernels::cpu
