#include "paddle/operators/image/window_attrs.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

kernels::ImageWindows PooledWindowsOf(const OpContext& c) {
  const Dims& x = c.Meta("X").dims;
  if (c.Attr<bool>("global_pooling")) {
    Require(x[2] != 0 && x[3] != 0, c.In("X"), " has shape ", x, ", and so no pixel to pool");
    return {{x[2], 1, x[2], 1, 1, 0}, {x[3], 1, x[3], 1, 1, 0}};
  }
  const kernels::ImageWindows windows =
      PlaceWindows(c, c.In("X"), PositivePair(c, "ksize"), {1, 1}, c.Attr<bool>("ceil_mode"));
  for (const kernels::WindowAxis& axis : {windows.y, windows.x}) {
    Require(axis.size == kUnknown ||
                (axis.before < axis.length && axis.Pixel(axis.count - 1, 0) < axis.size),
            "a window would lie wholly outside ", c.In("X"), " of shape ", x,
            "; use less padding, or no ceil_mode");
  }
  return windows;
}

void InferPool2d(InferContext& c) {
  RequireChannelsFirst(c);
  const std::string& type = c.Attr<std::string>("pooling_type");
  Require(type == "max" || type == "avg", "pooling_type must be max or avg, not \"", type, "\"");
  const VarMeta& x = c.Meta("X");
  const kernels::ImageWindows windows = PooledWindowsOf(c);
  c.SetOutput("Out", x.WithDims({x.dims[0], x.dims[1], windows.y.count, windows.x.count}));
}

template <class T>
kernels::PlanePooling<T> PlanePoolingOf(const KernelContext& c) {
  return {PooledWindowsOf(c), c.Attr<std::string>("pooling_type") == "max",
          !c.Attr<bool>("exclusive"), c.Values("X").data<T>()};
}

bool AveragesWholePlanes(const OpContext& c) {
  return c.Attr<bool>("global_pooling") && c.Attr<std::string>("pooling_type") == "avg";
}

template <class T>
struct Pool2dKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    if (AveragesWholePlanes(c))
      return c.Set("Out", TensorMath<T>(c).Mean(c.Values("X"), c.Out("Out").meta.dims));
    const kernels::PoolWindows<T> task{PlanePoolingOf<T>(c), c.Allocate("Out").data<T>()};
    const kernels::ImageWindows& windows = task.pooling.windows;
    LaunchOnCells<T>(c, task, c.Meta("X").dims.Product(0, 2), windows.count(), windows.taps());
  }
};

template <class T>
struct Pool2dGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Dims& x = c.Meta("X").dims;
    if (AveragesWholePlanes(c)) {
      const TensorMath<T> math(c);
      const double share = 1 / static_cast<double>(x.Product(2, 4));
      return c.Set("X@GRAD", math.Expand(math.Scale(c.Values("Out@GRAD"), share), x));
    }
    const Tensor grad = Tensor::Zeros(c.place(), DTypeOf<T>(), x);
    const kernels::PoolWindowsGrad<T> task{PlanePoolingOf<T>(c), c.Values("Out@GRAD").data<T>(),
                                           grad.data<T>()};
    c.kernels<T>().dense->ForEachRow(task, x.Product(0, 2), x.Product(2, 4));
    c.Set("X@GRAD", grad);
  }
};

}  // namespace

void RegisterPool2d(OpRegistry& ops) {
  AddWindowAttrs(ops.Add("pool2d", "The largest or the mean of each window, in each channel."))
      .Input("X", "[samples, channels, height, width].", {.rank = 4})
      .Output("Out", "[samples, channels, windows down, windows across], with X's LoD.")
      .Attr("pooling_type", std::string("max"), "Or avg.")
      .Attr("ksize", std::vector<int32_t>{1, 1}, "A window's height and width.")
      .Attr("global_pooling", false, "The whole image is one window, whatever the others say.")
      .Attr("ceil_mode", false, "Keeps a last window that overhangs the padding.")
      .Attr("exclusive", true, "A mean does not count the taps outside the image.")
      .PerSample()
      .Replayable()
      .Infer(InferPool2d)
      .FloatKernels<Pool2dKernel>();
  ops.AddGradient("pool2d", {.of = {"X"}, .reads = {"X"}}).FloatKernels<Pool2dGradKernel>();
}

}  // namespace sparsefluid::operators
