#include <cmath>
#include <functional>

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/cuda/parts.cuh"
#include "paddle/kernels/dense_kernels.h"

namespace sparsefluid::kernels::cuda {
namespace {

template <class T, class Formula>
void MapWith(Formula formula, Span<const T> x, T* out) {
  Launch(x.size, [=] SPARSEFLUID_DEVICE(int64_t i) { out[i] = formula(x[i]); });
}

template <class T, class Formula>
void ZipWith(Formula formula, Broadcast layout, const T* x, const T* y, T* out) {
  Launch(layout.count, [=] SPARSEFLUID_DEVICE(int64_t i) {
    const Broadcast::Offsets at = layout.At(i);
    out[i] = formula(x[at.x], y[at.y]);
  });
}

// Each pass shortens the axis 32 times. A thread takes entries far apart, so that neighbouring
// threads read neighbouring memory.
template <class T, class Fold>
void ReduceWith(Fold fold, AroundAxis shape, const T* x, T* out) {
  const int64_t pieces = CeilDiv(shape.length, 32);
  const int64_t per_outer = pieces * shape.inner;
  const auto partial = DeviceScratch<T>(pieces > 1 ? shape.outer * per_outer : 0);
  T* const results = pieces > 1 ? partial.data() : out;
  Launch(shape.outer * per_outer, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    const int64_t size = shape.length * shape.inner;
    const T* const block = x + thread / per_outer * size;
    int64_t at = thread % per_outer;
    T result = block[at];
    for (at += per_outer; at < size; at += per_outer) result = fold(result, block[at]);
    results[thread] = result;
  });
  if (pieces > 1) ReduceWith(fold, {shape.outer, pieces, shape.inner}, results, out);
}

template <class T, class Formula>
void Finish(const T* bias, Formula activation, Matrix<T> out) {
  Launch(out.rows * out.width, [=] SPARSEFLUID_DEVICE(int64_t i) {
    out.data[i] = activation(bias != nullptr ? out.data[i] + bias[i % out.width] : out.data[i]);
  });
}

template <class Task>
void LaunchCells(Task task, int64_t rows, int64_t width) {
  Launch(rows * width,
         [=] SPARSEFLUID_DEVICE(int64_t i) { task(i / width, i % width, i % width + 1); });
}

template <class T, class Rule>
void UpdateEachRow(Rule rule, const T* gradient, UpdateTarget<T> target) {
  Launch(target.rows, [=] SPARSEFLUID_DEVICE(int64_t row) {
    if (target.gate->tripped()) return;
    target.template ApplyToRow<Rule>(rule.Read(), row, gradient + row * target.width);
  });
}

template <class T, class Rule>
void UpdateEachWeight(Rule rule, const T* gradient, UpdateTarget<T> target) {
  Launch(target.rows * target.width, [=] SPARSEFLUID_DEVICE(int64_t i) {
    if (!target.gate->tripped()) target.template Apply<Rule>(rule.Read(), i, gradient[i]);
  });
}

// A thread reads several numbers, far apart, so that it has that many loads in flight.
template <class T>
void CheckEachMagnitude(Span<const Span<const T>> lists, T limit, FaultSink sink) {
  using List = Span<const T>;
  constexpr int64_t kEach = 8;
  LaunchOverParts(
      lists, [](const List& list) { return CeilDiv(list.size, kEach); },
      [=] SPARSEFLUID_DEVICE(const List& list, int64_t thread, int64_t /*overall*/) {
        const int64_t threads = CeilDiv(list.size, kEach);
        bool are_within = true;
        for (int64_t k = 0; k < kEach; ++k) {
          const int64_t at = thread + k * threads;
          are_within &= std::abs(list[at < list.size ? at : thread]) <= limit;
        }
        if (!are_within && !sink.cell->tripped()) sink.Report(0, 0);
      });
}

template <class T>
class CudaDenseKernels final : public DenseKernels<T> {
 public:
  void Map(const UnaryFormula& formula, Span<const T> x, T* out) const override {
    std::visit([&](auto f) { MapWith(f, x, out); }, formula);
  }

  void Zip(const BinaryFormula& formula, const Broadcast& layout, const T* x, const T* y,
           T* out) const override {
    std::visit([&](auto f) { ZipWith(f, layout, x, y, out); }, formula);
  }

  void Reduce(const Reduction& fold, AroundAxis shape, const T* x, T* out) const override {
    std::visit([&](auto f) { ReduceWith(f, shape, x, out); }, fold);
  }

  void MatrixProduct(Factor<T> x, Factor<T> y, const Epilogue<T>& then,
                     Matrix<T> out) const override {
    if (x.columns() > 0) {
      gpu::MatrixProduct(x.matrix, x.transposed, y.matrix, y.transposed, out);
    } else {
      gpu::SetBytes(out.data, 0, out.rows * out.width * int64_t{sizeof(T)});
    }
    if (then.activation) {
      std::visit([&](auto f) { Finish(then.bias, f, out); }, *then.activation);
    } else if (then.bias != nullptr) {
      Finish(then.bias, std::identity(), out);
    }
  }

  void ForEachRow(const RowTask<T>& task, int64_t rows, int64_t /*width*/) const override {
    std::visit([&](const auto& body) { Launch(rows, body); }, task);
  }

  void ForEachCell(const CellTask<T>& task, int64_t rows, int64_t width,
                   int64_t /*depth*/) const override {
    std::visit([&](const auto& body) { LaunchCells(body, rows, width); }, task);
  }

  void CheckMagnitudes(Span<const Span<const T>> lists, T limit, FaultSink sink) const override {
    CheckEachMagnitude(lists, limit, sink);
  }

  void UpdateAll(const T* gradient, const UpdateRule<T>& rule,
                 const UpdateTarget<T>& target) const override {
    const auto update = [&]<class Rule>(const Rule& chosen) {
      if constexpr (RowwiseRule<Rule>) {
        UpdateEachRow(chosen, gradient, target);
      } else {
        UpdateEachWeight(chosen, gradient, target);
      }
    };
    std::visit(update, rule);
  }
};

}  // namespace

template <class T>
std::unique_ptr<DenseKernels<T>> NewDenseKernels() {
  return std::make_unique<CudaDenseKernels<T>>();
}
template std::unique_ptr<DenseKernels<float>> NewDenseKernels();
template std::unique_ptr<DenseKernels<double>> NewDenseKernels();

}  // namespace sparsefluid::kernels::cuda
