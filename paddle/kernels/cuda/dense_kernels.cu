#include <array>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/dense/chain.cuh"
#include "paddle/kernels/cuda/launch.cuh"
#include "paddle/kernels/cuda/parts.cuh"
#include "paddle/kernels/cuda/row_steps.cuh"
#include "paddle/kernels/dense_kernels.h"

namespace sparsefluid::kernels::cuda {
namespace {

// Sets out[i] to value(i), which may read out[i]. One load of 4 bytes for each thread keeps the
// memory only half busy, so a thread takes several numbers, far apart, before it stores any.
template <class T, class Value>
void SetEach(T* out, int64_t count, Value value) {
  constexpr int kEach = sizeof(T) == 4 ? 4 : 1;
  const int64_t threads = RoundUp(CeilDiv(count, kEach), kTeamSize);
  Launch(threads, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    if (thread >= count) return;
    T values[kEach];
    for (int k = 0; k < kEach; ++k) {
      const int64_t at = thread + k * threads;
      values[k] = value(at < count ? at : thread);
    }
    for (int k = 0; k < kEach; ++k) {
      if (thread + k * threads < count) out[thread + k * threads] = values[k];
    }
  });
}

template <class T, class Formula>
void MapWith(Formula formula, Span<const T> x, T* out) {
  SetEach(out, x.size, [=] SPARSEFLUID_DEVICE(int64_t i) { return formula(x[i]); });
}

template <class T, class Formula>
void MapGradientWith(Formula formula, Span<const T> at, const T* grads, T* out) {
  SetEach(out, at.size,
          [=] SPARSEFLUID_DEVICE(int64_t i) { return formula.Gradient(at[i], grads[i]); });
}

// Most layouts have one axis or two, and need no loop over them.
template <class T, class Formula>
void ZipWith(Formula formula, Broadcast layout, const T* x, const T* y, T* out) {
  if (layout.rank > 2 || layout.count > INT32_MAX) {
    return Launch(layout.count, [=] SPARSEFLUID_DEVICE(int64_t i) {
      const Broadcast::Offsets at = layout.At(i);
      out[i] = formula(x[at.x], y[at.y]);
    });
  }
  const Broadcast::Axis columns = layout.axes[0];
  const Broadcast::Axis rows = layout.axes[1];
  SetEach(out, layout.count, [=] SPARSEFLUID_DEVICE(int64_t i) {
    const uint32_t row = uint32_t(i) / uint32_t(columns.size);
    const uint32_t column = uint32_t(i) - row * uint32_t(columns.size);
    return formula(x[row * uint32_t(rows.x_stride) + column * uint32_t(columns.x_stride)],
                   y[row * uint32_t(rows.y_stride) + column * uint32_t(columns.y_stride)]);
  });
}

// The length of an axis is cut into `pieces`. A piece's entries are far apart, so that neighbouring
// threads read neighbouring memory.
template <class T, class Fold>
SPARSEFLUID_HOST_DEVICE T FoldPiece(Fold fold, AroundAxis shape, int64_t pieces, const T* block,
                                    int64_t at) {
  T result = block[at];
  const int64_t step = pieces * shape.inner;
  for (at += step; at < shape.length * shape.inner; at += step) result = fold(result, block[at]);
  return result;
}

// Each pass shortens the axis 32 times, and the last launch makes two passes.
template <class T, class Fold>
void ReduceWith(Fold fold, AroundAxis shape, const T* x, T* out) {
  const int64_t pieces = CeilDiv(shape.length, 32);
  const int64_t size = shape.length * shape.inner;
  if (1 < pieces && pieces <= kTeamSize) {
    return LaunchTeams<T>(
        shape.outer * shape.inner,
        [=] SPARSEFLUID_DEVICE(int64_t i, int64_t piece) {
          if (piece >= pieces) return T{0};
          return FoldPiece(fold, shape, pieces, x + i / shape.inner * size,
                           piece * shape.inner + i % shape.inner);
        },
        [=] SPARSEFLUID_DEVICE(int64_t i, const T* folded) {
          out[i] = FoldPiece(fold, {1, pieces, 1}, 1, folded, 0);
        });
  }
  const int64_t per_outer = pieces * shape.inner;
  const auto partial = DeviceScratch<T>(pieces > 1 ? shape.outer * per_outer : 0);
  T* const results = pieces > 1 ? partial.data() : out;
  Launch(shape.outer * per_outer, [=] SPARSEFLUID_DEVICE(int64_t thread) {
    results[thread] =
        FoldPiece(fold, shape, pieces, x + thread / per_outer * size, thread % per_outer);
  });
  if (pieces > 1) ReduceWith(fold, {shape.outer, pieces, shape.inner}, results, out);
}

template <class T, class Formula>
void Finish(const T* bias, Formula activation, Matrix<T> out) {
  SetEach(out.data, out.rows * out.width, [=] SPARSEFLUID_DEVICE(int64_t i) {
    return activation(bias != nullptr ? out.data[i] + bias[i % out.width] : out.data[i]);
  });
}

template <class Task>
void LaunchCells(Task task, int64_t rows, int64_t width) {
  Launch(rows * width,
         [=] SPARSEFLUID_DEVICE(int64_t i) { task(i / width, i % width, i % width + 1); });
}

template <class T, class Rule>
struct Parameter {
  RowSteps<T, Rule> steps;
  const T* gradient;
  UpdateTarget<T> target;
};

// Makes those of the updates that have this rule.
template <class Rule, class T>
void UpdateByRule(Span<const DenseUpdate<T>> updates) {
  using Part = Parameter<T, Rule>;
  std::vector<Part> parts;
  std::vector<Scratch<T>> rates;
  for (const auto& [gradient, rule, target] : updates) {
    if (!std::holds_alternative<Rule>(rule)) continue;
    if (RowwiseRule<Rule>) rates.push_back(DeviceScratch<T>(target.rows));
    parts.push_back({{std::get<Rule>(rule), RowwiseRule<Rule> ? rates.back().data() : nullptr},
                     gradient,
                     target});
  }
  LaunchOverParts<Part>(
      SpanOf(parts), [](const Part& part) { return RowwiseRule<Rule> ? part.target.rows : 0; },
      [] SPARSEFLUID_DEVICE(const Part& part, int64_t row, int64_t /*all*/) {
        if (part.target.gate->tripped()) return;
        part.steps.Prepare(row, part.target, row, part.gradient + row * part.target.width);
      });
  LaunchOverParts<Part>(
      SpanOf(parts), [](const Part& part) { return part.target.rows * part.target.width; },
      [] SPARSEFLUID_DEVICE(const Part& part, int64_t i, int64_t /*all*/) {
        if (part.target.gate->tripped()) return;
        part.target.template Apply<Rule>(part.steps.At(i / part.target.width), i, part.gradient[i]);
      });
}

template <class T>
void AdvanceAll(Span<const AdvancePower<T>> powers) {
  LaunchOverParts(
      powers, [](const AdvancePower<T>& /*power*/) { return 1; },
      [] SPARSEFLUID_DEVICE(const AdvancePower<T>& advance, int64_t /*i*/, int64_t /*all*/) {
        advance();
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

template <class T, class Interface = NumberKernels<T>>
class CudaNumberKernels : public Interface {
 public:
  void Map(const typename Formulas<T>::Unary& formula, Span<const T> x, T* out) const override {
    std::visit([&](auto f) { MapWith(f, x, out); }, formula);
  }

  void Zip(const typename Formulas<T>::Binary& formula, const Broadcast& layout, const T* x,
           const T* y, T* out) const override {
    std::visit([&](auto f) { ZipWith(f, layout, x, y, out); }, formula);
  }

  void Reduce(const typename Formulas<T>::Fold& fold, AroundAxis shape, const T* x,
              T* out) const override {
    std::visit([&](auto f) { ReduceWith(f, shape, x, out); }, fold);
  }

  void ForEachSegment(const AxisTask<T>& task) const override {
    std::visit([](const auto& body) { Launch(body.segments.count(), body); }, task);
  }
};

template <class T>
class CudaDenseKernels final : public CudaNumberKernels<T, DenseKernels<T>> {
 public:
  void MapGradient(const UnaryFormula& formula, Span<const T> at, const T* grads,
                   T* out) const override {
    const auto map = [&]<class Formula>(Formula f) {
      if constexpr (HasGradient<Formula>) MapGradientWith(f, at, grads, out);
    };
    std::visit(map, formula);
  }

  void RunChain(Span<const ChainLink> links) const override { LaunchChain<T>(links); }

  void Multiply(const Products<T>& products, const Epilogue<T>& then) const override {
    const Matrix<T> out = products.results();
    if (products.depth() > 0) {
      gpu::Multiply(products);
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

  void Update(Span<const DenseUpdate<T>> updates,
              Span<const AdvancePower<T>> powers) const override {
    std::array<bool, std::variant_size_v<UpdateRule<T>>> is_done{};
    for (const DenseUpdate<T>& update : updates) {
      if (std::exchange(is_done[update.rule.index()], true)) continue;
      std::visit([&]<class Rule>(const Rule& /*kind*/) { UpdateByRule<Rule>(updates); },
                 update.rule);
    }
    AdvanceAll(powers);
  }
};

}  // namespace

template <class T>
std::unique_ptr<DenseKernels<T>> NewDenseKernels() {
  return std::make_unique<CudaDenseKernels<T>>();
}
template std::unique_ptr<DenseKernels<float>> NewDenseKernels();
template std::unique_ptr<DenseKernels<double>> NewDenseKernels();

std::unique_ptr<NumberKernels<int64_t>> NewIntegerKernels() {
  return std::make_unique<CudaNumberKernels<int64_t>>();
}

}  // namespace sparsefluid::kernels::cuda
