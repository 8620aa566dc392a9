#include "paddle/kernels/pool_kernels.h"

#include <algorithm>
#include <array>
#include <vector>

#include "paddle/kernels/cpu_backend.h"
#include "paddle/kernels/cpu_rows.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::kernels::cpu {
namespace {

template <class T>
void PoolBags(Matrix<const T> table, Lookup<T> lookup, int64_t begin, int64_t end) {
  const Span<const int64_t> offsets = lookup.bags.offsets;
  const RowPrefetcher prefetch(table.width * sizeof(T));
  const auto announce = [&, last = offsets[end]](int64_t i) {
    if (i < last && InRange(lookup.RowAt(i), table.rows)) prefetch(table.row(lookup.RowAt(i)));
  };
  for (int64_t i = 0; i < prefetch.distance(); ++i) announce(offsets[begin] + i);

  for (int64_t bag = begin; bag < end; ++bag) {
    T* const out = lookup.out + bag * table.width;
    if (offsets[bag] == offsets[bag + 1]) {
      std::fill_n(out, table.width, lookup.if_empty);
      continue;
    }
    RowSum<T> sum(out, table.width);
    for (int64_t i = offsets[bag]; i < offsets[bag + 1]; ++i) {
      announce(i + prefetch.distance());
      if (InRange(lookup.RowAt(i), table.rows)) sum.Add(table.row(lookup.RowAt(i)));
    }
    sum.Finish();
    if (const T weight = lookup.bags.template Weight<T>(bag); weight != 1) {
      for (int64_t j = 0; j < table.width; ++j) out[j] *= weight;
    }
  }
}

// The outputs [begin, end) of one lookup.
struct Piece {
  int64_t lookup, begin, end;
};

// Cuts by rows read, not by bags, so that long bags do not unbalance the threads.
template <class T>
std::vector<Piece> CutIntoPieces(Span<const Lookup<T>> lookups, int64_t rows_per_piece) {
  std::vector<Piece> pieces;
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

template <class T>
class CpuPoolKernels final : public PoolKernels<T> {
 public:
  void LookUp(Matrix<const T> table, Span<const Lookup<T>> lookups) const override {
    const int64_t row_bytes = table.width * sizeof(T);
    const std::vector<Piece> pieces = CutIntoPieces(lookups, RowsPerPiece(row_bytes));
    int64_t rows = 0;
    for (const Lookup<T>& lookup : lookups) rows += lookup.rows.size;
    const int64_t bytes_each = rows * row_bytes / std::max<int64_t>(std::ssize(pieces), 1);
    ParallelFor(std::ssize(pieces), PieceFor(bytes_each), [&](int64_t first, int64_t last) {
      for (const Piece& piece : SpanOf(pieces).Slice(first, last)) {
        const Lookup<T>& lookup = lookups[piece.lookup];
        if (lookup.bags.pooled()) {
          PoolBags(table, lookup, piece.begin, piece.end);
        } else {
          GatherRows(AsRaw(table), lookup.rows.data,
                     AsRaw(Matrix<T>{lookup.out, lookup.rows.size, table.width}), piece.begin,
                     piece.end);
        }
      }
    });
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
