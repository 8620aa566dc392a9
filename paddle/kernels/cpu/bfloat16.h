// Rounds the factors of a product to the nearest bfloat16, with ties to even.
#pragma once

#include <algorithm>

#include "paddle/base/views.h"
#include "paddle/kernels/cpu/vectors.h"

namespace sparsefluid::kernels::cpu {

inline float RoundedToBFloat16(float value) { return Decoded(Encoded<BFloat16>(value)); }

// Both write two bfloat16 into each float of `to`, with a zero for a number that has no partner.
// They require HasBFloat16Products().
void PairNeighbours(Span<const float> row, float* to);
void PairRows(Span<const float> row, const float* next_row, float* to);

#ifdef __AVX512F__

inline __mmask16 FirstLanes(int64_t count) { return (1U << std::clamp<int64_t>(count, 0, 16)) - 1; }

// The 16 numbers of `low`, and then those of `high`. As assembly, since the rest of the file that
// includes this must run without AVX-512 BF16.
inline __m512i Narrowed(__m512 low, __m512 high) {
  __m512i both;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(low), "v"(high));
  return both;
}

inline void PairNeighbours(Span<const float> row, float* to) {
  for (int64_t j = 0; j < row.size; j += 32) {
    const int64_t left = row.size - j;
    const __m512 low = _mm512_maskz_loadu_ps(FirstLanes(left), row.data + j);
    const __m512 high = _mm512_maskz_loadu_ps(FirstLanes(left - 16), row.data + j + 16);
    _mm512_mask_storeu_epi32(to + j / 2, FirstLanes(CeilDiv(left, 2)), Narrowed(low, high));
  }
}

inline void PairRows(Span<const float> row, const float* next_row, float* to) {
  const auto lanes = Vector<uint32_t>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const auto in_turns = reinterpret_cast<__m512i>(lanes | (lanes + 16) << 16);
  for (int64_t j = 0; j < row.size; j += 16) {
    const __mmask16 used = FirstLanes(row.size - j);
    const __m512 low = _mm512_maskz_loadu_ps(used, row.data + j);
    const __m512 high = next_row != nullptr ? _mm512_maskz_loadu_ps(used, next_row + j) : __m512{};
    _mm512_mask_storeu_epi32(to + j, used, _mm512_permutexvar_epi16(in_turns, Narrowed(low, high)));
  }
}

#endif

}  // namespace sparsefluid::kernels::cpu
