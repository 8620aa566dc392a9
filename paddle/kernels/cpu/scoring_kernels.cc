#include "paddle/kernels/scoring_kernels.h"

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

class CpuScoringKernels final : public ScoringKernels {
 public:
  void Decode(RowType type, const std::byte* const* rows, int64_t width,
              Matrix<float> out) const override {
    for (int64_t i = 0; i < out.rows; ++i) DecodeRow(type, rows[i], width, out.row(i));
  }
};

}  // namespace

std::unique_ptr<ScoringKernels> NewScoringKernels() {
  return std::make_unique<CpuScoringKernels>();
}

}  // namespace sparsefluid::kernels::cpu
