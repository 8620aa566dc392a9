#include <algorithm>

#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// An operand's shape at the result's rank. The one of lower rank starts at `axis`.
Dims Aligned(const OpContext& c, Key slot) {
  const int rank = std::max(c.Meta("X").dims.rank(), c.Meta("Y").dims.rank());
  const Dims& dims = c.Meta(slot).dims;
  const int32_t asked = c.Attr<int32_t>("axis");
  // Y's trailing 1s do not count, so it can start at a later axis even with X's rank.
  const bool is_shifted_y = &dims == &c.Meta("Y").dims && c.Meta("X").dims.rank() == rank &&
                            asked > 0 && !dims.Fits(c.Meta("X").dims);
  if (dims.rank() == rank && !is_shifted_y) return dims;
  const int first = asked == -1 ? rank - dims.rank() : asked;
  Require(first >= 0 && first < rank &&
              dims.Product(std::min(rank - first, dims.rank()), dims.rank()) == 1,
          c.In(slot), " of shape ", dims, " cannot start at axis ", asked, " of ", rank);
  Dims aligned;
  for (int axis = -first; axis < rank - first; ++axis) {
    aligned.Append(axis >= 0 && axis < dims.rank() ? dims[axis] : 1);
  }
  return aligned;
}

// `others` are the operands beside X. The result has X's LoD, or else that of the first with one.
void InferBroadcast(InferContext& c, std::initializer_list<Key> others) {
  Dims dims = Aligned(c, "X");
  for (const Key slot : others) {
    const Dims other = Aligned(c, slot);
    for (int axis = 0; axis < dims.rank(); ++axis) {
      const std::optional<int64_t> size = BroadcastSize(dims[axis], other[axis]);
      Require(size.has_value(), c.In("X"), " of shape ", c.Meta("X").dims, " and ", c.In(slot),
              " of shape ", c.Meta(slot).dims, " do not broadcast");
      dims[axis] = size.value_or(0);
    }
  }
  const auto has_the_lod = [&](Key slot) {
    const VarMeta& operand = c.Meta(slot);
    return operand.lod_level > 0 && operand.dims.rank() == dims.rank() &&
           SizesFit(operand.dims[0], dims[0]);
  };
  if (has_the_lod("X")) return c.SetOutput("Out", c.Meta("X").WithDims(dims));
  const Key* const source = std::ranges::find_if(others, has_the_lod);
  c.SetOutput("Out", source != others.end() ? c.Meta(*source).WithDims(dims)
                                            : VarMeta{.dtype = c.Meta("X").dtype, .dims = dims});
}

Tensor AlignedInput(const KernelContext& c, Key slot) {
  return c.Values(slot).Reshaped(Aligned(c, slot));
}

template <class Formula>
struct Elementwise {
  template <class T>
  struct Kernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      c.Set("Out", TensorMath<T>(c).Zip(Formula{}, AlignedInput(c, "X"), AlignedInput(c, "Y")));
    }
  };

  // What was broadcast gets the sum over its copies.
  template <class T>
  struct GradKernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      const TensorMath<T> math(c);
      if (c.Wants("X@GRAD")) c.Set("X@GRAD", math.Reduce(OfX(c), Aligned(c, "X")));
      if (c.Wants("Y@GRAD")) c.Set("Y@GRAD", math.Reduce(OfY(c), Aligned(c, "Y")));
    }

    template <class Other>
    static constexpr bool kIs = std::is_same_v<Formula, Other>;

    static Tensor OfX(const KernelContext& c) {
      const Tensor& grad = c.Values("Out@GRAD");
      if (kIs<kernels::Add> || kIs<kernels::Subtract>) return grad;
      return TensorMath<T>(c).Zip(Formula{}, grad, AlignedInput(c, "Y"));
    }

    static Tensor OfY(const KernelContext& c) {
      const TensorMath<T> math(c);
      const Tensor& grad = c.Values("Out@GRAD");
      if (kIs<kernels::Add>) return grad;
      if (kIs<kernels::Subtract>) return math.Scale(grad, -1);
      if (kIs<kernels::Multiply>) return math.Multiply(grad, AlignedInput(c, "X"));
      return math.Scale(math.Multiply(OfX(c), c.Values("Out")), -1);
    }
  };

  static void Register(OpRegistry& ops, const char* type, const char* doc,
                       const std::vector<std::string>& gradient_reads) {
    ops.Add(type, doc)
        .Input("X", "The left operand.")
        .Input("Y", "The right operand.")
        .Output("Out", "A size of 1 in either operand is broadcast.")
        .Attr("axis", int32_t{-1}, "Where the operand of lower rank starts; -1 aligns the ends.")
        .PerSample()
        .Replayable()
        .Infer([](InferContext& c) { InferBroadcast(c, {"Y"}); })
        .template FloatKernels<Kernel>();
    ops.AddGradient(type, {.of = {"X", "Y"}, .reads = gradient_reads})
        .template FloatKernels<GradKernel>();
  }
};

template <class T>
struct LerpKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor &x = c.Values("X"), &y = c.Values("Y"), &shares = c.Values("Share");
    const int64_t width = x.dims().back();
    if (x.dims() != y.dims() || shares.dims() != x.dims().With(x.dims().rank() - 1, 1)) {
      const TensorMath<T> math(c);  // Sizes that were unknown have turned out to be broadcast.
      return c.Set("Out", math.Zip(kernels::Add{}, x, math.Multiply(math.Subtract(y, x), shares)));
    }
    const kernels::Interpolate<T> task{x.data<T>(), y.data<T>(), shares.data<T>(),
                                       c.Allocate("Out").data<T>(), width};
    LaunchOnCells<T>(c, task, shares.numel(), width, 1);
  }
};

}  // namespace

void RegisterElementwiseOps(OpRegistry& ops) {
  Elementwise<kernels::Add>::Register(ops, "elementwise_add", "X + Y.", {});
  Elementwise<kernels::Subtract>::Register(ops, "elementwise_sub", "X - Y.", {});
  Elementwise<kernels::Multiply>::Register(ops, "elementwise_mul", "X * Y.", {"X", "Y"});
  Elementwise<kernels::Divide>::Register(ops, "elementwise_div", "X / Y.", {"Y", "Out"});
  ops.Add("fused_lerp", "X + (Y - X) * Share, in one pass.")
      .Input("X", "What a share of 0 gives.")
      .Input("Y", "What a share of 1 gives.")
      .Input("Share", "Of X's rank, with a last size of 1.")
      .Output("Out", "A size of 1 in any operand is broadcast.")
      .Attr("axis", int32_t{-1}, "That of the ops that it replaces.")
      .Replayable()
      .Internal()
      .Infer([](InferContext& c) {
        InferBroadcast(c, {"Y", "Share"});
      })
      .FloatKernels<LerpKernel>();
}

}  // namespace sparsefluid::operators
