// Comparisons, and the ops that combine their results.
#include "paddle/operators/common/broadcasting.h"

namespace sparsefluid::operators {
namespace {

void InferBools(InferContext& c) { InferBroadcast(c, {"Y"}, DType::kBool); }

template <kernels::Comparison Holds>
struct Compare {
  template <class T>
  struct Kernel final : OpKernel {
    void Compute(KernelContext& c) const override {
      SetCast(c, "Out",
              NumberMath<T>(c).Zip(Holds, AlignedInput<T>(c, "X"), AlignedInput<T>(c, "Y")));
    }
  };

  static void Register(OpRegistry& ops, const char* type, const char* doc) {
    AddBroadcastOp(ops, type, doc)
        .Ignores({"force_cpu"})
        .Infer(InferBools)
        .NoGrad()
        .template NumberKernels<Kernel>();
  }
};

// `Formula` takes the bools as 0 and 1, and any result but 0 is true.
template <class Formula>
struct ConnectiveKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    SetCast(c, "Out",
            NumberMath<float>(c).Zip(Formula{}, AlignedInput<float>(c, "X"),
                                     AlignedInput<float>(c, "Y")));
  }
};

struct NegationKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const NumberMath<float> math(c);
    SetCast(c, "Out", math.Map(kernels::DiffersFrom{1}, math.Read("X")));
  }
};

OpSchema& AddLogicalOp(OpRegistry& ops, const char* type, const char* doc) {
  return ops.Add(type, doc)
      .Input("X", "Bools.", {.elements = Elements::kAny})
      .Output("Out", "Bools.")
      .PerSample()
      .Replayable()
      .NoGrad();
}

template <class Formula>
void RegisterConnective(OpRegistry& ops, const char* type, const char* doc) {
  AddLogicalOp(ops, type, doc)
      .Input("Y", "Bools. The two are broadcast as in NumPy.", {.elements = Elements::kAny})
      .Infer([](InferContext& c) {
        RequireBool(c.In("X"));
        RequireBool(c.In("Y"));
        InferBools(c);
      })
      .template KernelForAnyType<ConnectiveKernel<Formula>>();
}

}  // namespace

void RegisterLogicOps(OpRegistry& ops) {
  using kernels::Comparison;
  Compare<Comparison{.less = true}>::Register(ops, "less_than", "X < Y, as bools.");
  Compare<Comparison{.less = true, .equal = true}>::Register(ops, "less_equal",
                                                             "X <= Y, as bools.");
  Compare<Comparison{.greater = true}>::Register(ops, "greater_than", "X > Y, as bools.");
  Compare<Comparison{.equal = true, .greater = true}>::Register(ops, "greater_equal",
                                                                "X >= Y, as bools.");
  Compare<Comparison{.equal = true}>::Register(ops, "equal", "X == Y exactly, as bools.");
  Compare<Comparison{.less = true, .greater = true, .unordered = true}>::Register(
      ops, "not_equal", "X != Y, as bools. A NaN differs from everything.");

  RegisterConnective<kernels::Multiply>(ops, "logical_and", "Whether both are true.");
  RegisterConnective<kernels::Add>(ops, "logical_or", "Whether either is true.");
  RegisterConnective<kernels::Subtract>(ops, "logical_xor", "Whether just one is true.");
  AddLogicalOp(ops, "logical_not", "Whether X is false.")
      .Infer([](InferContext& c) {
        RequireBool(c.In("X"));
        InferLikeX(c);
      })
      .KernelForAnyType<NegationKernel>();
}

}  // namespace sparsefluid::operators
