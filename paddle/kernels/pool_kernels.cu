#include "paddle/kernels/cuda_backend.cuh"
#include "paddle/kernels/ids.h"
#include "paddle/kernels/launch.cuh"
#include "paddle/kernels/pool_kernels.h"

namespace sparsefluid::kernels::cuda {
namespace {

template <class P, class T>
void PoolPacks(Bags bags, Matrix<const P> rows, T if_empty, Matrix<P> pooled) {
  Launch(pooled.rows * pooled.width, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t bag = thread / pooled.width;
    const int64_t lane = thread % pooled.width;
    const int64_t begin = bags.offsets[bag];
    const int64_t end = bags.offsets[bag + 1];
    P sum{};
    for (int64_t i = begin; i < end; ++i) sum += rows.row(i)[lane];
    for (T& value : sum.values) value = begin == end ? if_empty : value * bags.Weight<T>(bag);
    pooled.data[thread] = sum;
  });
}

// A thread finds its row's bag by search, so that one long bag does not hold up the rest.
template <class T, class P>
void SpreadPacks(Bags bags, Matrix<const P> pooled, Matrix<P> rows) {
  Launch(rows.rows * rows.width, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t bag = SectionOf(thread / rows.width, bags.offsets.data + 1, bags.count());
    P pack = pooled.row(bag)[thread % rows.width];
    for (T& value : pack.values) value *= bags.Weight<T>(bag);
    rows.data[thread] = pack;
  });
}

template <class T>
AccessWidth AccessWidthOf(Matrix<const T> from, Matrix<T> to) {
  return AccessWidth().Allow(from.data).Allow(to.data).Allow(to.width * int64_t{sizeof(T)});
}

template <class T>
class CudaPoolKernels final : public PoolKernels<T> {
 public:
  void Pool(Bags bags, Matrix<const T> rows, T if_empty, Matrix<T> pooled) const override {
    AccessWidthOf(rows, pooled).template Dispatch<T>([&]<class P>(P) {
      PoolPacks(bags, Packed<const P>(rows), if_empty, Packed<P>(pooled));
    });
  }

  void Spread(Bags bags, Matrix<const T> pooled, Matrix<T> rows) const override {
    AccessWidthOf(pooled, rows).template Dispatch<T>([&]<class P>(P) {
      SpreadPacks<T>(bags, Packed<const P>(pooled), Packed<P>(rows));
    });
  }
};

}  // namespace

template <class T>
std::unique_ptr<PoolKernels<T>> NewPoolKernels() {
  return std::make_unique<CudaPoolKernels<T>>();
}
template std::unique_ptr<PoolKernels<float>> NewPoolKernels();
template std::unique_ptr<PoolKernels<double>> NewPoolKernels();

}  // namespace sparsefluid::kernels::cuda
