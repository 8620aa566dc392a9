#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "paddle/kernels/backend_parts.h"
#include "paddle/kernels/cuda/dense/chain.cuh"
#include "paddle/kernels/cuda/dense/elementwise.cuh"
#include "paddle/kernels/cuda/dense/recurrence.cuh"
#include "paddle/kernels/cuda/dense/reduce.cuh"
#include "paddle/kernels/cuda/parts.cuh"
#include "paddle/kernels/cuda/row_steps.cuh"
#include "paddle/kernels/dense_kernels.h"

namespace sparsefluid::kernels::cuda {
namespace {

template <class T, class Formula>
void MapWith(Formula formula, Span<const T> x, T* out) {
  SetEach(out, x.size, formula, WholeOperand<T>(x.data));
}

template <class T, class Formula>
void MapGradientWith(Formula formula, Span<const T> at, const T* grads, T* out) {
  SetEach(
      out, at.size, [=] SPARSEFLUID_DEVICE(T x, T grad) { return formula.Gradient(x, grad); },
      WholeOperand<T>(at.data), WholeOperand<T>(grads));
}

// Most layouts have one axis or two, and need no loop over them.
template <class T, class Formula>
void ZipWith(Formula formula, Broadcast layout, const T* x, const T* y, T* out) {
  if (layout.rank > 2) {
    return Launch(layout.count, [=] SPARSEFLUID_DEVICE(int64_t i) {
      const Broadcast::Offsets at = layout.At(i);
      out[i] = formula(x[at.x], y[at.y]);
    });
  }
  const Broadcast::Axis columns = layout.axes[0];
  const Broadcast::Axis rows = layout.axes[1];
  SetEach(out, layout.count, formula,
          MatrixOperand<T>(x, rows.size, columns.size, rows.x_stride, columns.x_stride),
          MatrixOperand<T>(y, rows.size, columns.size, rows.y_stride, columns.y_stride));
}

// cuBLASLt could do this within the product, but may then pick a kernel that rounds differently, so
// that fusion would change the result.
template <class T, class Formula>
void Finish(const T* bias, Formula activation, Matrix<T> out) {
  const WholeOperand<T> product(out.data);
  if (bias == nullptr) return SetEach(out.data, out.flat().size, activation, product);
  SetEach(
      out.data, out.flat().size, [=] SPARSEFLUID_DEVICE(T x, T b) { return activation(x + b); },
      product, MatrixOperand<T>(bias, out.rows, out.width, 0, 1));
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
      const Dims dims{out.rows, out.width};
      ZipWith(Add{}, {dims, dims, {1, out.width}}, out.data, then.bias, out.data);
    }
  }

  void ForEachRow(const RowTask<T>& task, int64_t rows, int64_t /*width*/) const override {
    std::visit([&](const auto& body) { Launch(rows, body); }, task);
  }

  void ForEachCell(const CellTask<T>& task, int64_t rows, int64_t width,
                   int64_t /*depth*/) const override {
    std::visit([&](const auto& body) { LaunchCells(body, rows, width); }, task);
  }

  bool TryWhole(const Recurrence<T>& recurrence) const override {
    return std::visit(
        [&](const auto& layer) { return TryInOneLaunch<T>(layer, recurrence.timeline); },
        recurrence.layer);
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
