// A convolution is the product of its filters and the unfolded windows of a few images at a time.
#include "paddle/operators/common/windows.h"
#include "paddle/operators/image/window_attrs.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

kernels::ImageWindows ConvWindowsOf(const OpContext& c) {
  const Dims& filter = c.Meta("Filter").dims;
  Require(filter.row_size() > 0 && filter[0] != 0, c.In("Filter"), " cannot have shape ", filter);
  return PlaceWindows(c, c.In("Input"), {filter[2], filter[3]}, PositivePair(c, "dilations"),
                      /*keeps_partial=*/false);
}

void InferConv2d(InferContext& c) {
  RequireChannelsFirst(c);
  const VarMeta& input = c.Meta("Input");
  const Dims& filter = c.Meta("Filter").dims;
  const kernels::ImageWindows windows = ConvWindowsOf(c);
  const int32_t groups = c.Attr<int32_t>("groups");
  Require(groups > 0 && (filter[0] == kUnknown || filter[0] % groups == 0), "the ", filter[0],
          " filters cannot form ", groups, " groups");
  Require(SizesFit(input.dims[1], filter[1] * groups), c.In("Input"), " has ", input.dims[1],
          " channels, but ", c.In("Filter"), " takes ", filter[1] * groups);
  c.SetOutput("Output",
              input.WithDims({input.dims[0], filter[0], windows.y.count, windows.x.count}));
}

template <class T>
class Convolution {
 public:
  explicit Convolution(const KernelContext& c)
      : c_(c),
        windows_(ConvWindowsOf(c)),
        groups_(c.Attr<int32_t>("groups")),
        channels_(c.Meta("Input").dims[1]) {}

  // Calls use(begin, end) for parts of the batch whose unfolded windows take bounded memory.
  template <class Use>
  void ForEachPart(Use use) const {
    const int64_t most_numbers = c_.place().is_cpu() ? 1 << 20 : 1 << 26;
    const int64_t samples = c_.Meta("Input").dims[0];
    const Dims each{channels_, windows_.taps(), windows_.y.count, windows_.x.count};
    const int64_t most = CeilDiv(most_numbers, each.numel());
    for (int64_t begin = 0; begin < samples; begin += most)
      use(begin, std::min(begin + most, samples));
  }

  // Returns [channels * taps, samples * windows].
  Tensor Unfolded(const Tensor& images) const {
    const int64_t samples = images.dims()[0], rows = channels_ * windows_.taps();
    Tensor out(c_.place(), DTypeOf<T>(), {rows, samples * windows_.count()});
    const kernels::UnfoldWindows<T> task{windows_, samples, channels_, images.data<T>(),
                                         out.data<T>()};
    LaunchOnCells<T>(c_, task, rows * samples, windows_.count(), 1);
    return out;
  }

  void Fold(const Tensor& unfolded, const Tensor& images) const {
    const kernels::FoldWindows<T> task{windows_, images.dims()[0], channels_, unfolded.data<T>(),
                                       images.data<T>()};
    LaunchOnCells<T>(c_, task, images.dims().Product(0, 3), windows_.x.size, windows_.taps());
  }

  // Copies [first, second, windows] to [second, first, windows].
  void SwapAxes(const Tensor& from, int64_t first, const Tensor& to) const {
    const int64_t count = windows_.count(), second = from.numel() / first / count;
    WriteWindow(c_, from, Window({second, first, count}).Swapped(0, 1), to);
  }

  // The rows of each factor are shared out among the groups, and so are those of the result.
  Tensor ByGroup(const Tensor& x, bool x_transposed, const Tensor& y, bool y_transposed) const {
    const auto grouped = [&](const Tensor& whole, bool transposed) {
      Matrix<const T> first = whole.matrix<const T>();
      first.rows /= groups_;
      return kernels::Factor<T>{first, transposed, /*is_batched=*/true};
    };
    return TensorMath<T>(c_).BatchProduct(grouped(x, x_transposed), grouped(y, y_transposed),
                                          groups_);
  }

 private:
  const KernelContext& c_;
  kernels::ImageWindows windows_;
  int64_t groups_, channels_;
};

template <class T>
struct Conv2dKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Convolution<T> conv(c);
    const Tensor out = c.Allocate("Output");
    conv.ForEachPart([&](int64_t begin, int64_t end) {
      const Tensor unfolded = conv.Unfolded(c.Values("Input").SliceRows(begin, end));
      conv.SwapAxes(conv.ByGroup(c.Values("Filter"), false, unfolded, false), out.dims()[1],
                    out.SliceRows(begin, end));
    });
  }
};

template <class T>
struct Conv2dGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Convolution<T> conv(c);
    const Tensor& filter = c.Values("Filter");
    const Tensor input_grad = c.Wants("Input@GRAD") ? c.Allocate("Input@GRAD") : Tensor();
    Tensor filter_grad = Tensor::Zeros(c.place(), DTypeOf<T>(), filter.dims());
    conv.ForEachPart([&](int64_t begin, int64_t end) {
      const Tensor by_sample = c.Values("Output@GRAD").SliceRows(begin, end);
      const int64_t filters = filter.dims()[0];
      const Tensor grad(c.place(), DTypeOf<T>(), {filters, by_sample.numel() / filters});
      conv.SwapAxes(by_sample, end - begin, grad);
      if (c.Wants("Input@GRAD"))
        conv.Fold(conv.ByGroup(filter, true, grad, false), input_grad.SliceRows(begin, end));
      if (!c.Wants("Filter@GRAD")) return;
      const Tensor unfolded = conv.Unfolded(c.Values("Input").SliceRows(begin, end));
      const Tensor term = conv.ByGroup(grad, false, unfolded, true).Reshaped(filter.dims());
      filter_grad = TensorMath<T>(c).Zip(kernels::Add{}, filter_grad, term);
    });
    if (c.Wants("Filter@GRAD")) c.Set("Filter@GRAD", filter_grad);
  }
};

void AddConv2d(OpRegistry& ops, const std::string& type, std::string doc) {
  AddWindowAttrs(ops.Add(type, std::move(doc)))
      .Input("Input", "[samples, channels, height, width].", {.rank = 4})
      .Input("Filter", "[filters, channels / groups, height, width].", {.rank = 4})
      .Output("Output", "[samples, filters, windows down, windows across], with Input's LoD.")
      .Attr("dilations", std::vector<int32_t>{1, 1}, "The distances between a window's taps.")
      .Attr("groups", int32_t{1}, "Each group of filters sees only its own group of channels.")
      .Ignores({"workspace_size_MB", "exhaustive_search", "fuse_brelu_threshold", "Scale_in",
                "Scale_in_eltwise", "Scale_weights"})
      .PerSample()
      .Replayable()
      .Infer(InferConv2d)
      .FloatKernels<Conv2dKernel>();
  ops.AddGradient(type, {.of = {"Input", "Filter"}, .reads = {"Input", "Filter"}})
      .FloatKernels<Conv2dGradKernel>();
}

}  // namespace

void RegisterConv2d(OpRegistry& ops) {
  AddConv2d(ops, "conv2d", "Multiplies each window of images by filters. The padding is zeros.");
  AddConv2d(ops, "depthwise_conv2d", "Fluid's name for a conv2d with a group for each channel.");
}

}  // namespace sparsefluid::operators
