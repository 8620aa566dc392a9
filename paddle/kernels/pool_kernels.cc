#include "paddle/kernels/pool_kernels.h"

#include <algorithm>

#include "paddle/kernels/cpu_backend.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::kernels::cpu {
namespace {

template <class T>
int64_t BagsPerPiece(Bags bags, int64_t rows, int64_t width) {
  return PieceFor((rows / std::max<int64_t>(bags.count(), 1) + 1) * width * sizeof(T));
}

template <class T>
class CpuPoolKernels final : public PoolKernels<T> {
 public:
  void Pool(Bags bags, Matrix<const T> rows, T if_empty, Matrix<T> pooled) const override {
    const int64_t width = rows.width;
    ParallelFor(bags.count(), BagsPerPiece<T>(bags, rows.rows, width),
                [=](int64_t begin, int64_t end) {
                  for (int64_t bag = begin; bag < end; ++bag) {
                    T* const sum = pooled.row(bag);
                    const bool empty = bags.offsets[bag] == bags.offsets[bag + 1];
                    std::fill_n(sum, width, empty ? if_empty : 0);
                    if (empty) continue;
                    for (int64_t i = bags.offsets[bag]; i < bags.offsets[bag + 1]; ++i) {
                      const T* const row = rows.row(i);
#pragma GCC ivdep
                      for (int64_t j = 0; j < width; ++j) sum[j] += row[j];
                    }
                    const T weight = bags.Weight<T>(bag);
                    for (int64_t j = 0; j < width; ++j) sum[j] *= weight;
                  }
                });
  }

  void Spread(Bags bags, Matrix<const T> pooled, Matrix<T> rows) const override {
    const int64_t width = rows.width;
    ParallelFor(bags.count(), BagsPerPiece<T>(bags, rows.rows, width),
                [=](int64_t begin, int64_t end) {
                  for (int64_t bag = begin; bag < end; ++bag) {
                    const T* const source = pooled.row(bag);
                    for (int64_t i = bags.offsets[bag]; i < bags.offsets[bag + 1]; ++i) {
                      T* const row = rows.row(i);
                      const T weight = bags.Weight<T>(bag);
#pragma GCC ivdep
                      for (int64_t j = 0; j < width; ++j) row[j] = source[j] * weight;
                    }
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
