// Ops that scan, search or sort along one axis.
#include <utility>

#include "paddle/operators/common/windows.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

constexpr int64_t kScannedAtOnce = 256;
constexpr int64_t kSortedByInsertion = 16;

int AxisOfX(const OpContext& c) { return c.Meta("X").dims.Axis(c.Attr<int32_t>("axis")); }

kernels::AroundAxis AroundAxisOfX(const OpContext& c) {
  const Dims& dims = c.Meta("X").dims;
  const int axis = AxisOfX(c);
  return {dims.Product(0, axis), dims[axis], dims.Product(axis + 1, dims.rank())};
}

// A result keeps X's LoD only if its rows are still X's.
VarMeta ResultAlongAxis(const OpContext& c, const Dims& dims, DType dtype) {
  VarMeta out = AxisOfX(c) > 0 ? c.Meta("X").WithDims(dims) : VarMeta{.dims = dims};
  out.dtype = dtype;
  return out;
}

BatchRule AlongOtherAxes(const OpDesc& op, const Dims& x) {
  const int shared = x.numel() == kUnknown ? BatchAxisOf(x) : 0;  // A table is shared by rows.
  if (x.Axis(AttrOf<int32_t>(op, "axis")) != shared) return {};
  return {.refusal = "it works along the axis that the ranks share"};
}

OpSchema& AddAxisOp(OpRegistry& ops, const char* type, const char* doc) {
  return ops.Add(type, doc)
      .Input("X", "Floats or integers.", {.elements = Elements::kNumber})
      .Attr("axis", int32_t{-1}, "A negative one counts from the end.")
      .Batch(AlongOtherAxes)
      .Replayable();
}

// A long line takes two passes: the sums of its segments, scanned in turn, start those segments.
template <class T>
Tensor Scanned(const NumberMath<T>& math, const Tensor& x, kernels::AroundAxis shape,
               bool exclusive, bool reverse) {
  kernels::RunningSums<T> task{{shape, kScannedAtOnce}, exclusive, reverse, x.data<T>()};
  Tensor starts;
  if (task.segments.per_line() > 1) {
    const Tensor totals = math.New({task.segments.count()});
    task.totals = totals.data<T>();
    math.ForEachSegment(task);
    starts = Scanned(math, totals, task.segments.coarse(), /*exclusive=*/true, reverse);
    task.starts = starts.data<T>();
    task.totals = nullptr;
  }
  Tensor sums = math.New(x.dims());
  task.sums = sums.data<T>();
  math.ForEachSegment(task);
  return sums;
}

void InferCumsum(InferContext& c) {
  AxisOfX(c);
  InferNumbersLikeX(c);
}

void MakeCumsumGrad(GradBuilder& g) {
  OpDesc op{
      "cumsum", {{"X", g.OutputGrads("Out")}}, {{"Out", g.InputGrads("X")}}, g.forward().attrs};
  op.attrs["reverse"] = !AttrOf<bool>(g.forward(), "reverse");
  g.Add(op);
}

template <class T>
struct CumsumKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const NumberMath<T> math(c);
    SetCast(c, "Out",
            Scanned(math, math.Read("X"), AroundAxisOfX(c), c.Attr<bool>("exclusive"),
                    c.Attr<bool>("reverse")));
  }
};

// Numbers, and the positions along the axis that they came from.
template <class T>
struct PositionedTensor {
  static PositionedTensor New(const KernelContext& c, const Dims& dims) {
    return {{c.place(), DTypeOf<T>(), dims}, {c.place(), DType::kInt64, dims}};
  }

  kernels::Positioned<T> view() const {
    return {values.data<T>(), positions.defined() ? positions.data<int64_t>() : nullptr};
  }

  Tensor values, positions;
};

void InferArgExtreme(InferContext& c) {
  const Dims& x = c.Meta("X").dims;
  const int along = AxisOfX(c);
  Require(x[along] != 0, c.In("X"), " has no numbers along axis ", along, "; its shape is ", x);
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != along || c.Attr<bool>("keepdims") || x.rank() == 1)
      dims.Append(axis != along ? x[axis] : 1);
  }
  const int32_t code = c.Attr<int32_t>("dtype");
  const DType dtype = code == -1 ? DType::kInt64 : DTypeWithFluidCode(code);
  Require(IsInteger(dtype), "positions cannot be ", dtype);
  c.SetOutput("Out", ResultAlongAxis(c, dims, dtype));
}

template <bool Largest>
struct ArgExtreme {
  template <class T>
  struct Kernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      const NumberMath<T> math(c);
      PositionedTensor<T> best{math.Read("X")};
      for (kernels::AroundAxis shape = AroundAxisOfX(c);
           shape.length > 1 || !best.positions.defined();) {
        const kernels::AxisSegments segments{shape, kScannedAtOnce};
        const auto fewer = PositionedTensor<T>::New(c, {segments.count()});
        math.ForEachSegment(kernels::FindExtremes<T>{segments, Largest, best.view(), fewer.view()});
        best = fewer;
        shape = segments.coarse();
      }
      SetCast(c, "Out", best.positions);
    }
  };

  static void Register(OpRegistry& ops, const char* type, const char* doc) {
    AddAxisOp(ops, type, doc)
        .Output("Out", "Of X's shape without that axis, or [1] if none is left.")
        .Attr("keepdims", false, "Keeps the axis, with size 1.")
        .Attr("dtype", int32_t{-1}, "As `fill_constant` numbers it; -1 for int64.")
        .Infer(InferArgExtreme)
        .NoGrad()
        .template NumberKernels<Kernel>();
  }
};

void InferArgsort(InferContext& c) {
  c.SetOutput("Out", ResultAlongAxis(c, c.Meta("X").dims, c.dtype()));
  c.SetOutput("Indices", ResultAlongAxis(c, c.Meta("X").dims, DType::kInt64));
}

template <class T>
PositionedTensor<T> Sorted(const KernelContext& c, const Tensor& x, kernels::AroundAxis shape) {
  const NumberMath<T> math(c);
  const bool descending = c.Attr<bool>("descending");
  const PositionedTensor<T> given{x};
  auto sorted = PositionedTensor<T>::New(c, given.values.dims());
  math.ForEachSegment(kernels::SortPass<T>{
      {shape, kSortedByInsertion}, descending, 0, given.view(), sorted.view()});
  if (shape.length <= kSortedByInsertion) return sorted;
  auto merged = PositionedTensor<T>::New(c, given.values.dims());
  // Each segment starts with a search, so the CPU has few, and CUDA enough for its threads.
  const int64_t longest = c.place().is_cpu() ? 4096 : kSortedByInsertion;
  for (int64_t run = kSortedByInsertion; run < shape.length; run *= 2) {
    math.ForEachSegment(kernels::SortPass<T>{
        {shape, std::min(2 * run, longest)}, descending, run, sorted.view(), merged.view()});
    std::swap(sorted, merged);
  }
  return sorted;
}

// Each pass of a merge over lines that are not contiguous would read a cache line for a number.
template <class T>
PositionedTensor<T> SortedAlongAxis(const KernelContext& c) {
  const Tensor x = NumberMath<T>(c).Read("X");
  const auto [outer, length, inner] = AroundAxisOfX(c);
  if (inner == 1 || length <= kSortedByInsertion || !c.place().is_cpu())
    return Sorted<T>(c, x, {outer, length, inner});
  const Window by_line = Window({outer, length, inner}).Swapped(1, 2);
  const auto lines = Sorted<T>(c, ReadWindow(c, x, by_line), {outer * inner, length, 1});
  auto sorted = PositionedTensor<T>::New(c, x.dims());
  WriteWindow(c, lines.values, by_line, sorted.values);
  WriteWindow(c, lines.positions, by_line, sorted.positions);
  return sorted;
}

template <class T>
struct ArgsortKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const PositionedTensor<T> sorted = SortedAlongAxis<T>(c);
    SetCast(c, "Out", sorted.values);
    if (c.Wants("Indices")) c.Set("Indices", sorted.positions);
  }
};

template <class T>
struct ArgsortGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const PositionedTensor<T> grads{c.Values("Out@GRAD"), SortedAlongAxis<T>(c).positions};
    NumberMath<T>(c).ForEachSegment(kernels::Unsort<T>{
        {AroundAxisOfX(c), kSortedByInsertion}, grads.view(), c.Allocate("X@GRAD").data<T>()});
  }
};

}  // namespace

void RegisterAxisOps(OpRegistry& ops) {
  AddAxisOp(ops, "cumsum", "The running sums along an axis.")
      .Output("Out", "Of X's shape and LoD.")
      .Attr("exclusive", false, "Leaves each number out of its own sum.")
      .Attr("reverse", false, "Runs from the end.")
      .Infer(InferCumsum)
      .Grad(MakeCumsumGrad)
      .NumberKernels<CumsumKernel>();

  ArgExtreme<true>::Register(
      ops, "arg_max",
      "The position of the first largest number along an axis, or of the first NaN.");
  ArgExtreme<false>::Register(
      ops, "arg_min",
      "The position of the first smallest number along an axis, or of the first NaN.");

  AddAxisOp(ops, "argsort",
            "Sorts along an axis. Equal numbers keep their order, and NaN is the largest.")
      .Output("Out", "The sorted numbers. They keep the LoD, unless the axis is 0.")
      .Output("Indices", "Where they were, as int64.", {.optional = true})
      .Attr("descending", false, "Puts the largest first.")
      .Infer(InferArgsort)
      .NumberKernels<ArgsortKernel>();
  ops.AddGradient("argsort", {.of = {"X"}, .reads = {"X"}}).FloatKernels<ArgsortGradKernel>();
}

}  // namespace sparsefluid::operators
