#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/gather.cuh"
#include "paddle/kernels/cuda/parts.cuh"
#include "paddle/kernels/pool_kernels.h"

namespace sparsefluid::kernels::cuda {
namespace {

// One pack of one bag.
template <class P, class T>
SPARSEFLUID_HOST_DEVICE P PoolShare(Matrix<const P> table, const Lookup<T>& lookup,
                                    int64_t thread) {
  const int64_t bag = thread / table.width;
  const int64_t lane = thread % table.width;
  const int64_t begin = lookup.bags.offsets[bag];
  const int64_t end = lookup.bags.offsets[bag + 1];
  P sum{};
  for (int64_t i = begin; i < end; i += kRowsInFlight) {
    P packs[kRowsInFlight];
    for (int k = 0; k < kRowsInFlight; ++k) {
      packs[k] = PackOrZeros(table, i + k < end ? lookup.RowAt(i + k) : -1, lane);
    }
    for (int k = 0; k < kRowsInFlight; ++k) {
      if (lookup.weights != nullptr && i + k < end) packs[k] *= lookup.weights[i + k];
      sum += packs[k];
    }
  }
  const T weight = lookup.bags.template Weight<T>(bag);
  for (T& value : sum.values) value = begin == end ? lookup.if_empty : value * weight;
  return sum;
}

template <class P, class T>
void LookUpPacks(Matrix<const P> table, Span<const Lookup<T>> lookups) {
  const auto threads_for = [&](const Lookup<T>& lookup) {
    return lookup.bags.pooled() ? lookup.bags.count() * table.width
                                : GatherThreads(lookup.rows.size, table.width);
  };
  LaunchOverParts(lookups, threads_for,
                  [=] SPARSEFLUID_DEVICE(const Lookup<T>& lookup, int64_t thread, int64_t /*all*/) {
                    P* const out = reinterpret_cast<P*>(lookup.out);
                    if (lookup.bags.pooled()) {
                      out[thread] = PoolShare(table, lookup, thread);
                    } else {
                      GatherShare(table, lookup.rows, out, thread);
                    }
                  });
}

// A thread finds its row's bag by search, so that one long bag does not hold up the rest.
template <class T, class P>
void SpreadPacks(Bags bags, Matrix<const P> pooled, Matrix<P> rows) {
  Launch(rows.rows * rows.width, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t bag = bags.BagOf(thread / rows.width);
    P pack = pooled.row(bag)[thread % rows.width];
    pack *= bags.Weight<T>(bag);
    rows.data[thread] = pack;
  });
}

template <class T>
class CudaPoolKernels final : public PoolKernels<T> {
 public:
  void LookUp(Matrix<const T> table, Span<const Lookup<T>> lookups) const override {
    AccessWidth access = AccessWidth().Allow(table);
    for (const Lookup<T>& lookup : lookups) access.Allow(lookup.out);
    access.Dispatch<T>([&]<class P>(P) { LookUpPacks(Packed<const P>(table), lookups); });
  }

  void Spread(Bags bags, Matrix<const T> pooled, Matrix<T> rows) const override {
    AccessWidth().Allow(pooled).Allow(rows).template Dispatch<T>(
        [&]<class P>(P) { SpreadPacks<T>(bags, Packed<const P>(pooled), Packed<P>(rows)); });
  }

  void Weigh(Bags bags, Matrix<const T> pooled, T* weighed) const override {
    Launch(pooled.rows * pooled.width, [=] SPARSEFLUID_DEVICE(int64_t i) {
      weighed[i] = pooled.data[i] * bags.Weight<T>(i / pooled.width);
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
