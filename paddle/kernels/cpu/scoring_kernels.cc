#include "paddle/kernels/scoring_kernels.h"

#include <algorithm>

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cpu/rows.h"

namespace sparsefluid::kernels::cpu {
namespace {

constexpr int kWidest = kLanes<float>;

// Calls step<Lanes>(column) on ever narrower vectors, until they cover the width.
template <int Lanes = kWidest, class Step>
[[gnu::always_inline]] inline void InVectors(int64_t column, int64_t width, Step step) {
  for (; column + Lanes <= width; column += Lanes) step.template operator()<Lanes>(column);
  if constexpr (Lanes > 1) InVectors<Lanes == 4 ? 1 : Lanes / 2>(column, width, step);
}

void DecodeRow(RowType type, const std::byte* row, int64_t width, float* out) {
  if (type == RowType::kFloat32) {
    return CopyRow(reinterpret_cast<std::byte*>(out), row, width * int64_t{sizeof(float)});
  }
  if (type == RowType::kFloat16) {
    return InVectors(0, width, [=]<int Lanes>(int64_t at) {
      Store(out + at, Load<Lanes>(reinterpret_cast<const Float16*>(row) + at));
    });
  }
  const float scale = Load<1>(reinterpret_cast<const float*>(row))[0];
  const auto* const levels = reinterpret_cast<const int8_t*>(row + sizeof scale);
#pragma GCC ivdep
  for (int64_t at = 0; at < width; ++at) out[at] = static_cast<float>(levels[at]) * scale;
}

// Returns the column at which it stopped.
template <int Rows, int Vectors>
int64_t MultiplyTiles(Matrix<const float> in, Matrix<const float> weights, int64_t column,
                      float* out) {
  constexpr int64_t kStep = int64_t{Vectors} * kWidest;
  for (; column + kStep <= weights.width; column += kStep) {
    Vector<float> sums[Rows][Vectors] = {};
    for (int64_t k = 0; k < weights.rows; ++k) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < Rows; ++i) {
        const Vector<float> factor = InEveryLane(in.row(i)[k]);
#pragma GCC unroll 8
        for (int64_t v = 0; v < Vectors; ++v) {
          sums[i][v] =
              MultiplyAdd(factor, Load<kWidest>(weights.row(k) + column + v * kWidest), sums[i][v]);
        }
      }
    }
    for (int64_t i = 0; i < Rows; ++i) {
      for (int64_t v = 0; v < Vectors; ++v)
        Store(out + i * weights.width + column + v * kWidest, sums[i][v]);
    }
  }
  return column;
}

class CpuScoringKernels final : public ScoringKernels {
 public:
  void Decode(RowType type, const std::byte* const* rows, int64_t width,
              Matrix<float> out) const override {
    for (int64_t i = 0; i < out.rows; ++i) {
      if (rows[i] != nullptr) {
        DecodeRow(type, rows[i], width, out.row(i));
      } else {
        std::fill_n(out.row(i), width, 0);
      }
    }
  }

  void AddUp(Matrix<const float> rows, float* sums, float* squares) const override {
    InVectors(0, rows.width, [=]<int Lanes>(int64_t at) {
      auto sum = Load<Lanes>(sums + at), square = Load<Lanes>(squares + at);
      for (int64_t i = 0; i < rows.rows; ++i) {
        const auto row = Load<Lanes>(rows.row(i) + at);
        sum += row;
        square += row * row;
      }
      Store(sums + at, sum);
      Store(squares + at, square);
    });
  }

  void Multiply(Matrix<const float> in, Matrix<const float> weights, float* out) const override {
    for (int64_t row = 0; row < in.rows;) {
      const Matrix<const float> rest{in.row(row), in.rows - row, in.width};
      float* const its = out + row * weights.width;
      if (rest.rows >= 4) {
        MultiplyTiles<4, 1>(rest, weights, MultiplyTiles<4, 2>(rest, weights, 0, its), its);
      } else {
        MultiplyTiles<1, 1>(rest, weights, MultiplyTiles<1, 8>(rest, weights, 0, its), its);
      }
      row += rest.rows >= 4 ? 4 : 1;
    }
  }
};

}  // namespace

std::unique_ptr<ScoringKernels> NewScoringKernels() {
  return std::make_unique<CpuScoringKernels>();
}

}  // namespace sparsefluid::kernels::cpu
