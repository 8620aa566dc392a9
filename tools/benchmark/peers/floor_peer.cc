// The floor of a pooled Adagrad step: the loads, stores and arithmetic that no library can avoid.
// No id is checked, bags and rows have constant sizes, and the distinct ids are given.
// floor_peer.py calls it. It runs on sparsefluid's threads, so that the two have as many, and
// neither's spin while the other works.
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "paddle/platform/parallel.h"

namespace {

constexpr int64_t kBag = 16;
constexpr int64_t kLine = 16;  // Floats.
constexpr int64_t kIdsInPiece = 1 << 13;
using Line [[gnu::vector_size(kLine * sizeof(float)), gnu::may_alias]] = float;

// How many ids ahead rows are prefetched. The caller pads each list of ids with as many.
template <int64_t Width>
constexpr int64_t kAhead = Width == kLine ? 32 : 12;

template <int64_t Width>
void Pool(const float* rows, const uint32_t* ids, int64_t begin, int64_t end, float* out) {
  for (int64_t first = begin; first < end; first += kBag) {
    Line sums[Width / kLine] = {};
    for (int64_t i = first; i < first + kBag; ++i) {
      for (int64_t j = 0; j < Width; j += kLine) {
        __builtin_prefetch(rows + ids[i + kAhead<Width>] * Width + j);
        sums[j / kLine] += *reinterpret_cast<const Line*>(rows + ids[i] * Width + j);
      }
    }
    std::memcpy(out + first / kBag * Width, sums, sizeof sums);
  }
}

// Consecutive rows share a gradient, as if they were a bag.
template <int64_t Width>
void Update(float* __restrict rows, float* __restrict squares, const uint32_t* ids, int64_t begin,
            int64_t end, const float* __restrict gradients) {
  for (int64_t i = begin; i < end; ++i) {
    for (const float* column : {rows, squares}) {
      for (int64_t j = 0; j < Width; j += kLine)
        __builtin_prefetch(column + ids[i + kAhead<Width>] * Width + j, 0, 2);
    }
    const int64_t start = ids[i] * Width;
#pragma GCC ivdep
#pragma GCC unroll 1  // GCC vectorizes the loop only if it has not unrolled it first.
    for (int64_t j = 0; j < Width; ++j) {
      const float gradient = gradients[i / kBag * Width + j];
      squares[start + j] += gradient * gradient;
      rows[start + j] -= 0.01F * gradient / (std::sqrt(squares[start + j]) + 1e-6F);
    }
  }
}

// Calls body(width as a constant, begin, end) for each piece of the ids.
template <class Body>
void ForEachPiece(int64_t width, int64_t count, Body body) {
  sparsefluid::ParallelFor(count, kIdsInPiece, [=](int64_t begin, int64_t end) {
    if (width == 16) body(std::integral_constant<int64_t, 16>(), begin, end);
    if (width == 64) body(std::integral_constant<int64_t, 64>(), begin, end);
    if (width == 128) body(std::integral_constant<int64_t, 128>(), begin, end);
  });
}

}  // namespace

extern "C" void FloorOfPooling(int64_t width, int64_t count, const uint32_t* ids, const float* rows,
                               float* out) {
  ForEachPiece(width, count, [=](auto constant, int64_t begin, int64_t end) {
    Pool<constant()>(rows, ids, begin, end, out);
  });
}

extern "C" void FloorOfUpdating(int64_t width, int64_t count, const uint32_t* distinct, float* rows,
                                float* squares, const float* gradients) {
  ForEachPiece(width, count, [=](auto constant, int64_t begin, int64_t end) {
    Update<constant()>(rows, squares, distinct, begin, end, gradients);
  });
}
