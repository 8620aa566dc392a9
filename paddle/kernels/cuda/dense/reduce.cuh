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
    constexpr int kInFlight = 8;
    T result = *first;
    const T* next = first;
    SPARSEFLUID_ROLLED
    for (int left = shorter_length - (piece < longer ? 0 : 1); left > 0; left -= kInFlight) {
      T terms[kInFlight] = {};
      Repeat<kInFlight>([&](int k) {
        if (k < left) terms[k] = *(next += step);
      });
      Repeat<kInFlight>([&](int k) {
        if (k < left) result = fold(result, terms[k]);
      });
    }
    return result;
  }
};

// Each pass gives a row to one team or more, and a piece to each member.
template <class T, class Fold>
void ReduceRows(Fold fold, Matrix<const T> x, T* out) {
  const int size = RowTeamFor(x.width);
  const int64_t teams = CeilDiv(x.width, kTermsOfAThread * kTeamSize);
  const AxisPieces pieces(x.width, teams * size, 1);
  const auto partial = DeviceScratch<T>(teams > 1 ? x.rows * teams : 0);
  T* const results = teams > 1 ? partial.data() : out;
  LaunchRowTeams(
      x.rows * teams, size,
      [=] SPARSEFLUID_DEVICE(int64_t i, int member) {
        const int64_t row = teams > 1 ? i / teams : i;
        const int64_t piece = (i - row * teams) * size + member;
        return pieces.Folded(fold, piece, x.row(row) + piece);
      },
      fold, [=] SPARSEFLUID_DEVICE(int64_t i, T total) { results[i] = total; });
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
