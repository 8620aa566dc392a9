// Folds an axis away. The order of a result's terms depends only on the axis's length, and on
// whether it is the last.
#pragma once

#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/math/numbers/axis_tasks.h"

namespace sparsefluid::kernels::cuda {

inline constexpr int64_t kTermsOfAThread = 32;

// Cuts an axis into pieces, of which piece p has the entries p, p + count, p + 2 * count and so on.
// Neighbouring threads then read neighbouring memory. No piece is empty.
struct AxisPieces {
  int64_t count, longer, step;
  int shorter_length;

  AxisPieces(int64_t length, int64_t pieces, int64_t inner)
      : count(pieces),
        longer(length % pieces),
        step(pieces * inner),
        shorter_length(static_cast<int>(length / pieces)) {}

  // Folds a piece from its `first` entry, in order but with several loads in flight.
  template <class T, class Fold>
  SPARSEFLUID_DEVICE T Folded(Fold fold, int64_t piece, const T* first) const {
    constexpr int kInFlight = sizeof(T) > 4 ? 4 : 8;
    T result = *first;
    const T* next = first;
    SPARSEFLUID_ROLLED
    for (int left = shorter_length - (piece < longer ? 0 : 1); left > 0; left -= kInFlight) {
      // Loading the last entry again costs less than branches, which would keep the loads apart.
      T terms[kInFlight];
      Repeat<kInFlight>([&](int k) { terms[k] = *(next += k < left ? step : 0); });
      Repeat<kInFlight>([&](int k) {
        const T folded = fold(result, terms[k]);
        result = k < left ? folded : result;
      });
    }
    return result;
  }
};

// Gives each row to `teams` teams, and a piece of its packs to each member. Each team has a result.
template <class P, class T, class Fold>
void FoldInTeams(Fold fold, Matrix<const P> x, int64_t teams, T* results) {
  const int size = RowTeamFor(x.width);
  const AxisPieces pieces(x.width, teams * size, 1);
  LaunchRowTeams(
      x.rows * teams, size,
      [=] SPARSEFLUID_DEVICE(int64_t i, int member) {
        const int64_t row = teams > 1 ? i / teams : i;
        const int64_t piece = (i - row * teams) * size + member;
        const auto fold_packs = [&](P pack, const P& next) {
          Repeat<P::kCount>([&](int k) { pack.values[k] = fold(pack.values[k], next.values[k]); });
          return pack;
        };
        const P pack = pieces.Folded(fold_packs, piece, x.row(row) + piece);
        T total = pack.values[0];
        Repeat<P::kCount - 1>([&](int k) { total = fold(total, pack.values[k + 1]); });
        return total;
      },
      fold, [=] SPARSEFLUID_DEVICE(int64_t i, T total) { results[i] = total; });
}

template <class T, class Fold>
void ReduceRows(Fold fold, Matrix<const T> x, T* out) {
  const bool is_in_packs = x.width % WidePack<T>::kCount == 0;
  if (is_in_packs && !AccessWidth().Allow(x).is_widest()) {
    // Narrower loads would add in another order, so the bits would depend on the address.
    const auto aligned = DeviceScratch<T>(x.flat().size);
    gpu::Copy(aligned.data(), x.data, x.flat().size * int64_t{sizeof(T)});
    return ReduceRows<T>(fold, {aligned.data(), x.rows, x.width}, out);
  }
  const int64_t packs = is_in_packs ? x.width / WidePack<T>::kCount : x.width;
  const int64_t teams = CeilDiv(packs, kTermsOfAThread * kTeamSize);
  const auto partial = DeviceScratch<T>(teams > 1 ? x.rows * teams : 0);
  T* const results = teams > 1 ? partial.data() : out;
  is_in_packs ? FoldInTeams(fold, Packed<const WidePack<T>>(x), teams, results)
              : FoldInTeams(fold, Packed<const Pack<T, 1>>(x), teams, results);
  if (teams > 1) ReduceRows<T>(fold, {results, x.rows, teams}, out);
}

// Each pass shortens the axis kTermsOfAThread times, and the last launch makes two passes.
template <class T, class Fold>
void ReduceColumns(Fold fold, AroundAxis shape, const T* x, T* out) {
  const AxisPieces pieces(shape.length, CeilDiv(shape.length, kTermsOfAThread), shape.inner);
  const int64_t size = shape.length * shape.inner;
  if (1 < pieces.count && pieces.count <= kTeamSize) {
    const AxisPieces team(pieces.count, 1, 1);
    return LaunchColumnTeams<T>(
        shape.outer * shape.inner,
        [=] SPARSEFLUID_DEVICE(int64_t i, int64_t piece) {
          if (piece >= pieces.count) return T{0};
          return pieces.Folded(fold, piece,
                               x + i / shape.inner * size + piece * shape.inner + i % shape.inner);
        },
        [=] SPARSEFLUID_DEVICE(int64_t i, const T* folded) {
          out[i] = team.Folded(fold, 0, folded);
        });
  }
  const auto partial = DeviceScratch<T>(pieces.count > 1 ? shape.outer * pieces.step : 0);
  T* const results = pieces.count > 1 ? partial.data() : out;
  Launch(shape.outer * pieces.step, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t at = thread % pieces.step;
    results[thread] = pieces.Folded(fold, at / shape.inner, x + thread / pieces.step * size + at);
  });
  if (pieces.count > 1) ReduceColumns(fold, {shape.outer, pieces.count, shape.inner}, results, out);
}

template <class T, class Fold>
void ReduceWith(Fold fold, AroundAxis shape, const T* x, T* out) {
  if (shape.inner == 1) return ReduceRows<T>(fold, {x, shape.outer, shape.length}, out);
  ReduceColumns(fold, shape, x, out);
}

}  // namespace sparsefluid::kernels::cuda
