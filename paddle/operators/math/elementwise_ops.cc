// Arithmetic on two operands, which are broadcast.
#include "paddle/operators/common/broadcasting.h"

namespace sparsefluid::operators {
namespace {

// The operands and the output's gradient at one rank, for the slopes below to use.
template <class T>
struct AlignedOperands {
  Tensor x() const { return AlignedInput<T>(c, "X"); }
  Tensor y() const { return AlignedInput<T>(c, "Y"); }
  const Tensor& out() const { return c.Values("Out"); }
  const Tensor& grad() const { return c.Values("Out@GRAD"); }

  const KernelContext& c;
  TensorMath<T> math{c};
};

// The gradients of the operands, in the output's shape. That of a subtracted Y has yet to be
// negated. Of equal operands, Y is the extreme.
template <class Formula, class T>
Tensor GradientOfOperand(const AlignedOperands<T>& in, bool of_x) {
  using namespace kernels;
  const TensorMath<T>& math = in.math;
  if constexpr (std::is_same_v<Formula, Add> || std::is_same_v<Formula, Subtract>) {
    return in.grad();
  } else if constexpr (std::is_same_v<Formula, Multiply>) {
    return math.Multiply(in.grad(), of_x ? in.y() : in.x());
  } else if constexpr (std::is_same_v<Formula, Divide>) {
    const Tensor share = math.Divide(in.grad(), in.y());
    return of_x ? share : math.Scale(math.Multiply(share, in.out()), -1);
  } else if constexpr (std::is_same_v<Formula, Remainder>) {
    if (of_x) return in.grad();
    return math.Multiply(in.grad(), math.Divide(math.Subtract(in.out(), in.x()), in.y()));
  } else if constexpr (std::is_same_v<Formula, Raise>) {
    if (of_x) return math.Multiply(in.grad(), math.Zip(RaiseSlope{}, in.x(), in.y()));
    const Tensor is_zero = math.Map(Affine{-1, 1}, math.Map(DiffersFrom{0}, in.x()));
    const Tensor slope = math.Multiply(in.out(), math.Map(Log{}, in.x()));
    return math.Multiply(in.grad(), math.Zip(FillWhere{0}, slope, is_zero));
  } else {
    const bool less_loses = std::is_same_v<Formula, Maximum> == of_x;
    const Comparison loses{.less = less_loses, .equal = of_x, .greater = !less_loses};
    return math.Zip(FillWhere{0}, in.grad(), math.Zip(loses, in.x(), in.y()));
  }
}

// On CUDA the op goes on, and the step fails when it ends.
void RequireNoZeroDivisor(const KernelContext& c, const Tensor& y) {
  const NumberMath<int64_t> math(c);
  const Tensor is_zero = math.Map(kernels::Affine{-1, 1}, math.Map(kernels::DiffersFrom{0}, y));
  c.CheckIds(JustOne(c.In("Y")), y.span<const int64_t>(), {}, is_zero.data<int64_t>(),
             IdCheck::kDivisorOf, c.In("X"), 1);
}

template <class Formula>
struct Elementwise {
  static constexpr bool kDivides =
      std::is_same_v<Formula, kernels::Divide> || std::is_same_v<Formula, kernels::Remainder>;

  template <class T>
  struct Kernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      const Tensor y = AlignedInput<T>(c, "Y");
      if (kDivides && std::is_integral_v<T>) RequireNoZeroDivisor(c, y);
      SetCast(c, "Out", NumberMath<T>(c).Zip(Formula{}, AlignedInput<T>(c, "X"), y));
    }
  };

  // What was broadcast gets the sum over its copies.
  template <class T>
  struct GradKernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      const AlignedOperands<T> in{c};
      if (c.Wants("X@GRAD"))
        c.Set("X@GRAD", in.math.Reduce(GradientOfOperand<Formula>(in, true), Aligned(c, "X")));
      if (!c.Wants("Y@GRAD")) return;
      const Tensor sums = in.math.Reduce(GradientOfOperand<Formula>(in, false), Aligned(c, "Y"));
      c.Set("Y@GRAD", std::is_same_v<Formula, kernels::Subtract> ? in.math.Scale(sums, -1) : sums);
    }
  };

  static void Register(OpRegistry& ops, const char* type, const char* doc,
                       const std::vector<std::string>& gradient_reads) {
    AddBroadcastOp(ops, type, doc).template NumberKernels<Kernel>();
    ops.AddGradient(type, {.of = {"X", "Y"}, .reads = gradient_reads})
        .template FloatKernels<GradKernel>();
  }
};

void InferIntegerQuotient(InferContext& c) {
  Require(IsInteger(c.dtype()), c.In("X"), " must be integers, not ", c.dtype(),
          "; for floats use floor(x / y)");
  InferBroadcast(c, {"Y"}, c.dtype());
}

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
  Elementwise<kernels::Divide>::Register(
      ops, "elementwise_div",
      "X / Y. A quotient of integers goes towards zero, and their divisor may not be 0.",
      {"Y", "Out"});
  AddBroadcastOp(ops, "elementwise_floordiv",
                 "`elementwise_div` of integers: despite its name, it goes towards zero.")
      .Infer(InferIntegerQuotient)
      .NoGrad()
      .KernelForAnyType<Elementwise<kernels::Divide>::Kernel<int64_t>>();
  Elementwise<kernels::Remainder>::Register(
      ops, "elementwise_mod",
      "The remainder of X / Y. That of integers has X's sign, and that of floats Y's.",
      {"X", "Y", "Out"});
  Elementwise<kernels::Raise>::Register(
      ops, "elementwise_pow",
      "X to the power Y. An integer to a negative power is 0, unless it is 1 or -1.",
      {"X", "Y", "Out"});
  Elementwise<kernels::Maximum>::Register(
      ops, "elementwise_max",
      "The larger of X and Y, or NaN if either is. Of equals, Y gets the gradient.", {"X", "Y"});
  Elementwise<kernels::Minimum>::Register(
      ops, "elementwise_min",
      "The smaller of X and Y, or NaN if either is. Of equals, Y gets the gradient.", {"X", "Y"});
  ops.Add("fused_lerp", "X + (Y - X) * Share, in one pass.")
      .Input("X", "What a share of 0 gives.")
      .Input("Y", "What a share of 1 gives.")
      .Input("Share", "Of X's rank, with a last size of 1.")
      .Output("Out", "A size of 1 in any operand is broadcast.")
      .Attr("axis", int32_t{-1}, "That of the ops that it replaces.")
      .Replayable()
      .Internal()
      .Infer([](InferContext& c) {
        InferBroadcast(c, {"Y", "Share"}, c.dtype());
      })
      .FloatKernels<LerpKernel>();
}

}  // namespace sparsefluid::operators
