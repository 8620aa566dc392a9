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

void InferElementwise(InferContext& c) {
  const Dims x = Aligned(c, "X");
  const Dims y = Aligned(c, "Y");
  Dims dims = x;
  for (int axis = 0; axis < dims.rank(); ++axis) {
    const std::optional<int64_t> size = BroadcastSize(x[axis], y[axis]);
    Require(size.has_value(), c.In("X"), " of shape ", c.Meta("X").dims, " and ", c.In("Y"),
            " of shape ", c.Meta("Y").dims, " do not broadcast");
    dims[axis] = size.value_or(0);
  }
  VarMeta out{.dtype = c.Meta("X").dtype, .dims = dims};
  for (const VarMeta* operand : {&c.Meta("Y"), &c.Meta("X")}) {
    const bool has_the_rows =
        operand->dims.rank() == dims.rank() && SizesFit(operand->dims[0], dims[0]);
    if (has_the_rows && operand->lod_level > 0) out = operand->WithDims(dims);
  }
  c.SetOutput("Out", out);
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
        .Infer(InferElementwise)
        .template FloatKernels<Kernel>();
    ops.AddGradient(type, {.of = {"X", "Y"}, .reads = gradient_reads})
        .template FloatKernels<GradKernel>();
  }
};

}  // namespace

void RegisterElementwiseOps(OpRegistry& ops) {
  Elementwise<kernels::Add>::Register(ops, "elementwise_add", "X + Y.", {});
  Elementwise<kernels::Subtract>::Register(ops, "elementwise_sub", "X - Y.", {});
  Elementwise<kernels::Multiply>::Register(ops, "elementwise_mul", "X * Y.", {"X", "Y"});
  Elementwise<kernels::Divide>::Register(ops, "elementwise_div", "X / Y.", {"Y", "Out"});
}

}  // namespace sparsefluid::operators
