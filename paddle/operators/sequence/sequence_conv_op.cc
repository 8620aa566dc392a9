#include "paddle/operators/common/pooling.h"
#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

int64_t LengthOf(const OpContext& c) { return c.Attr<int32_t>("contextLength"); }

void InferSequenceConv(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const Dims& filter = c.Meta("Filter").dims;
  RequireSequences(c.In("X"));
  Require(LengthOf(c) > 0, "contextLength must be positive, not ", LengthOf(c));
  Require(c.Attr<int32_t>("contextStride") == 1 && !c.Attr<bool>("paddingTrainable"),
          "contextStride must be 1, and paddingTrainable false");
  const int64_t window = Dims{LengthOf(c), x.dims[1]}.numel();
  Require(SizesFit(filter[0], window), c.In("Filter"), " has ", filter[0],
          " rows, but a window of ", c.In("X"), " has ", window, " numbers");
  c.SetOutput("Out", x.WithDims(x.dims.With(1, filter[1])));
}

// Picks from `rows`, [any, X's width], what kernels::ListWindows lists. Gives one row for each of
// X.
template <class T>
Tensor Windows(const KernelContext& c, const Tensor& rows, bool backward = false) {
  const Dims& x = c.Meta("X").dims;
  const Tensor listed(c.place(), DType::kInt64, {x[0], LengthOf(c)});
  const kernels::ListWindows task{BagsOf(c.Meta("X"), kernels::Pooling::kSum),
                                  c.Attr<int32_t>("contextStart"), backward,
                                  listed.matrix<int64_t>()};
  c.kernels<T>().dense->ForEachRow(task, x[0], LengthOf(c));
  return Pick(c, rows, listed).Reshaped({x[0], LengthOf(c), x[1]});
}

template <class T>
struct SequenceConvKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor windows = Windows<T>(c, c.Values("X"));
    c.Set("Out", TensorMath<T>(c).Product({windows.matrix<const T>()},
                                          {c.Values("Filter").matrix<const T>()}));
  }
};

template <class T>
struct SequenceConvGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    constexpr bool kTransposed = true;
    const TensorMath<T> math(c);
    const Matrix<const T> grad = c.Values("Out@GRAD").matrix<const T>();
    if (c.Wants("Filter@GRAD")) {
      const Tensor windows = Windows<T>(c, c.Values("X"));
      c.Set("Filter@GRAD", math.Product({windows.matrix<const T>(), kTransposed}, {grad}));
    }
    if (!c.Wants("X@GRAD")) return;
    const Dims& x = c.Meta("X").dims;
    const Tensor of_windows =
        math.Product({grad}, {c.Values("Filter").matrix<const T>(), kTransposed});
    const Tensor shares =
        Windows<T>(c, of_windows.Reshaped({x[0] * LengthOf(c), x[1]}), /*backward=*/true);
    c.Set("X@GRAD", math.Reduce(shares, {x[0], 1, x[1]}));
  }
};

}  // namespace

void RegisterSequenceConv(OpRegistry& ops) {
  ops.Add("sequence_conv",
          "Multiplies a window of rows around each row, side by side, by a filter.")
      .Input("X", "Beyond the ends of its innermost sequences there are zeros.", {.rank = 2})
      .Input("Filter", "[contextLength * X's width, filters].", {.rank = 2})
      .Output("Out", "Keeps X's LoD.")
      .Attr("contextLength", int32_t{1}, "The rows in a window.")
      .Attr("contextStart", int32_t{0}, "Where the window starts, counted from its own row.")
      .Attr("contextStride", int32_t{1}, "Must be 1.")
      .Attr("paddingTrainable", false, "Must be false.")
      .PerSample()
      .Infer(InferSequenceConv)
      .FloatKernels<SequenceConvKernel>();
  ops.AddGradient("sequence_conv", {.of = {"X", "Filter"}, .reads = {"X", "Filter"}})
      .FloatKernels<SequenceConvGradKernel>();
}

}  // namespace sparsefluid::operators
